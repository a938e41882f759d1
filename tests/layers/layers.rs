//! The layout of `src/`: each layer uses only those below it, no files import each other in a
//! circle, and the command line reaches the product through the public API.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use itertools::Itertools;
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::UseTree;

const SRC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../src");
/// The layers that the command line may name only through `api`.
const BEHIND_THE_API: [&str; 9] =
    ["monitoring", "fit", "methods", "certify", "policy", "datasets", "tables", "train", "nn"];

/// A path from the crate's root, or as it is written.
type Name = Vec<String>;

/// What one file names, outside its tests.
#[derive(Default)]
struct Source {
    children: Vec<String>,
    /// Each name that a `use` binds, and the path that it stands for.
    bindings: BTreeMap<String, Name>,
    /// The paths that it depends on. To pass a name on with `pub use` is not to depend on it.
    uses: Vec<Name>,
}

fn is_for_tests(attribute: &TokenTree) -> bool {
    let text = attribute.to_string().replace(' ', "");
    text == "[cfg(test)]" || text.starts_with("[cfg(all(test")
}

fn ends_an_item(token: &TokenTree) -> bool {
    match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => token.to_string() == ";",
    }
}

impl Source {
    fn bind(&mut self, mut path: Name, tree: &UseTree, is_private: bool) {
        let alias = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.bind(path, &step.tree, is_private);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.bind(path.clone(), it, is_private));
            }
            UseTree::Name(name) => {
                path.extend((name.ident != "self").then(|| name.ident.to_string()));
                path.last().cloned()
            }
            UseTree::Rename(name) => {
                path.extend((name.ident != "self").then(|| name.ident.to_string()));
                Some(name.rename.to_string())
            }
            UseTree::Glob(_) => None,
        };
        self.bindings.extend(alias.map(|alias| (alias, path.clone())));
        self.uses.extend(is_private.then_some(path));
    }

    /// Reads tokens and not items, so that what macros take is seen too.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut tokens, mut is_private) = (tokens.into_iter().peekable(), true);
        let is = |mark: char| move |token: &TokenTree| matches!(token, TokenTree::Punct(it) if it.as_char() == mark);
        while let Some(token) = tokens.next() {
            match &token {
                TokenTree::Group(group)
                    if group.delimiter() == Delimiter::Bracket && is_for_tests(&token) =>
                {
                    drop(tokens.find(ends_an_item))
                }
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(word) if word == "pub" => {
                    tokens.next_if(|it| matches!(it, TokenTree::Group(_)));
                    is_private = false;
                    continue;
                }
                TokenTree::Ident(word) if word == "mod" => {
                    let name = tokens.next().unwrap().to_string();
                    self.children.extend(tokens.next_if(is(';')).map(|_| name));
                }
                // With `<` it is the list of what an `impl Trait` captures.
                TokenTree::Ident(word) if word == "use" && tokens.next_if(is('<')).is_none() => {
                    let tree = tokens.by_ref().take_while(|it| !is(';')(it)).collect();
                    self.bind(vec![], &syn::parse2(tree).unwrap(), is_private);
                }
                TokenTree::Ident(word) => {
                    let mut path = vec![word.to_string()];
                    while tokens.next_if(is(':')).is_some() && tokens.next_if(is(':')).is_some() {
                        let next = tokens.next_if(|it| matches!(it, TokenTree::Ident(_)));
                        path.extend(next.map(|it| it.to_string()));
                    }
                    // A word alone may be a variable that has the name of a module.
                    let is_item = path.len() > 1 || path[0].starts_with(char::is_uppercase);
                    self.uses.extend(is_item.then_some(path));
                }
                _ => {}
            }
            is_private = true;
        }
    }
}

struct Crate(BTreeMap<Name, Source>);

impl Crate {
    fn read(text_of: &dyn Fn(&Name) -> String) -> Self {
        let (mut files, mut waiting) = (BTreeMap::new(), vec![Name::new()]);
        while let Some(module) = waiting.pop() {
            let mut source = Source::default();
            source.scan(text_of(&module).parse().unwrap());
            waiting.extend(source.children.iter().map(|it| [&module[..], &[it.into()]].concat()));
            files.insert(module, source);
        }
        Self(files)
    }

    fn engine() -> Self {
        Self::read(&|module| {
            let stem = if module.is_empty() { "core".into() } else { module.join("/") };
            let read = |end: &str| fs::read_to_string(Path::new(SRC).join(format!("{stem}{end}")));
            read(".rs").or_else(|_| read("/mod.rs")).unwrap()
        })
    }

    /// The file that defines what `path` means in `module`, through any re-exports.
    fn definer(&self, module: &[String], path: &[String]) -> Name {
        let Some((first, rest)) = path.split_first() else { return module.into() };
        let source = &self.0[module];
        match first.as_str() {
            "crate" => self.definer(&[], rest),
            "self" => self.definer(module, rest),
            "super" => self.definer(&module[..module.len().saturating_sub(1)], rest),
            _ if source.children.contains(first) => {
                self.definer(&[module, &path[..1]].concat(), rest)
            }
            _ => match source.bindings.get(first).filter(|bound| bound[0] != *first) {
                Some(bound) => self.definer(module, &[bound, rest].concat()),
                None => module.into(),
            },
        }
    }

    /// Each file, with each other file that it depends on.
    fn edges(&self) -> BTreeSet<(Name, Name)> {
        let of_file = |(module, source): (&Name, &Source)| {
            let paths = source.uses.iter();
            // To import a module is not yet to use what its `mod.rs` defines.
            let items = paths.filter(|path| self.definer(module, path).last() != path.last());
            Vec::from_iter(items.map(|path| (module.clone(), self.definer(module, path))))
        };
        self.0.iter().flat_map(of_file).filter(|(from, to)| from != to && !to.is_empty()).collect()
    }

    fn uses_of_higher_layers(&self) -> Vec<String> {
        let layers = &self.0[&Name::new()].children;
        let depth = |module: &Name| layers.iter().position(|it| Some(it) == module.first());
        let upward = self.edges().into_iter().filter(|(from, to)| depth(to) < depth(from));
        upward.map(|(from, to)| format!("{} uses {}", from.join("/"), to.join("/"))).collect()
    }

    fn circles(&self) -> Vec<String> {
        let edges = self.edges();
        let graph = DiGraphMap::<_, ()>::from_edges(edges.iter().map(|(from, to)| (from, to)));
        let circles = tarjan_scc(&graph).into_iter().filter(|files| files.len() > 1);
        circles.map(|files| files.iter().map(|it| it.join("/")).sorted().join(" ")).collect()
    }
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let faults = Crate::engine().uses_of_higher_layers();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = Crate::engine().circles();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn the_command_line_goes_through_the_public_api() {
    let engine = Crate::engine();
    let files = engine.0.iter().filter(|(module, _)| module.first().is_some_and(|it| it == "cli"));
    let paths = Vec::from_iter(files.flat_map(|(_, source)| &source.uses));
    let layers = Vec::from_iter(paths.iter().filter(|it| it[0] == "crate").map(|it| &*it[1]));
    assert!(layers.contains(&"api"));
    assert_eq!(layers.iter().find(|layer| BEHIND_THE_API.contains(layer)), None);
}

#[test]
fn a_planted_circle_is_found_behind_a_re_export_and_inside_a_macro() {
    let planted = Crate::read(&|module| {
        let text = match module.join("/").as_str() {
            "" => "mod top; mod low;",
            "top" => "mod inner; pub use inner::Thing;",
            "top/inner" => "use crate::low; pub struct Thing; fn f() { low::g() }",
            _ => "pub fn g() { assert!(crate::top::Thing::ok()) }",
        };
        text.into()
    });
    assert_eq!(planted.circles(), ["low top/inner"]);
    assert_eq!(planted.uses_of_higher_layers(), ["low uses top/inner"]);
}
