//! Makes a Rust module of each header in `kernels/args/`, whose common.cuh says what it reads.
//! The headers' declarations are also sequences of Rust's tokens, and their sums are Rust's sums.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::{format_ident, quote};

const HEADERS: &str = "../kernels/args";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={HEADERS}");
    let mut modules = TokenStream::new();
    for file in fs::read_dir(HEADERS)? {
        let path = file?.path();
        if path.extension().is_some_and(|kind| kind == "cuh") {
            modules.extend(module(&path).map_err(|error| format!("{}: {error}", path.display()))?);
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("abi.rs"), modules.to_string())?)
}

fn module(path: &Path) -> Result<TokenStream, Box<dyn Error>> {
    let stem = |path: &Path| {
        format_ident!("{}", path.file_stem().unwrap_or_default().display().to_string())
    };
    let text = fs::read_to_string(path)?;
    let (directives, code): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with('#'));
    let included =
        directives.iter().filter_map(|line| Some(stem(line.split('"').nth(1)?.as_ref())));
    let mut items = TokenStream::new();
    for item in statements(code.join("\n").parse()?) {
        items.extend(translate(&item).ok_or(format!("cannot read `{}`", quote!(#(#item)*)))?);
    }
    let name = stem(path);
    Ok(quote!(pub mod #name { use super::*; #(pub use super::#included::*;)* #items }))
}

fn is(token: &TokenTree, text: &str) -> bool {
    token.to_string() == text
}

fn within(token: &TokenTree, delimiter: Delimiter) -> Option<TokenStream> {
    let TokenTree::Group(group) = token else { return None };
    (group.delimiter() == delimiter).then(|| group.stream())
}

/// All but the functions, without their semicolons.
fn statements(code: TokenStream) -> Vec<Vec<TokenTree>> {
    let mut all = vec![Vec::new()];
    for token in code {
        let last = all.len() - 1;
        if within(&token, Delimiter::Brace).is_some() && all[last].iter().any(|t| is(t, "DEVICE")) {
            all[last].clear();
        } else if is(&token, ";") {
            all.push(Vec::new());
        } else {
            all[last].push(token);
        }
    }
    all.retain(|statement| !statement.is_empty());
    all
}

/// One name of a declaration such as `const float *x, y[2] = ...`.
struct Declarator {
    name: Ident,
    kind: TokenStream,
    value: Option<TokenStream>,
}

fn declarators(statement: &[TokenTree]) -> Option<Vec<Declarator>> {
    let (base, rest) = statement[usize::from(is(&statement[0], "const"))..].split_first()?;
    let declarator = |tokens: &[TokenTree]| {
        let is_pointer = is(tokens.first()?, "*");
        let kind = if is_pointer { quote!(Pointer<#base>) } else { quote!(#base) };
        let [TokenTree::Ident(name), rest @ ..] = &tokens[usize::from(is_pointer)..] else {
            return None;
        };
        let (kind, value) = match rest {
            [] => (kind, None),
            [equals, value @ ..] if is(equals, "=") => (kind, Some(quote!(#(#value)*))),
            [length] => (within(length, Delimiter::Bracket).map(|n| quote!([#kind; #n]))?, None),
            _ => return None,
        };
        Some(Declarator { name: name.clone(), kind, value })
    };
    rest.split(|token| is(token, ",")).map(declarator).collect()
}

fn translate(item: &[TokenTree]) -> Option<TokenStream> {
    let (generics, item) = match item {
        [template, _, _, parameter, _, rest @ ..] if is(template, "template") => {
            (quote!(<#parameter>), rest)
        }
        _ => (quote!(), item),
    };
    let body = || within(item.last()?, Delimiter::Brace);
    match item[0].to_string().as_str() {
        "using" => Some(quote!()),
        "constexpr" => {
            let constant =
                |Declarator { name, value, .. }| quote!(pub const #name: usize = #value;);
            Some(declarators(&item[1..])?.into_iter().map(constant).collect())
        }
        "enum" => {
            let (names, values) = (body()?.into_iter().filter(|token| !is(token, ",")), 0_u32..);
            let constant = |(name, value)| quote!(pub const #name: u32 = #value;);
            Some(names.zip(values).map(constant).collect())
        }
        "struct" => {
            let mut fields = Vec::new();
            for statement in statements(body()?) {
                fields.extend(declarators(&statement)?);
            }
            let head = &item[if is(&item[1], "alignas") { 3 } else { 1 }..item.len() - 1];
            Some(structure(&head[0], &generics, head.get(2), fields))
        }
        _ => None,
    }
}

fn structure(
    name: &TokenTree,
    generics: &TokenStream,
    base: Option<&TokenTree>,
    fields: Vec<Declarator>,
) -> TokenStream {
    let names = Vec::from_iter(fields.iter().map(|field| &field.name));
    let (sums, given): (Vec<_>, Vec<_>) = fields.iter().partition(|field| field.value.is_some());
    if !sums.is_empty() {
        let given = given.iter().map(|field| &field.name);
        let sums = sums.iter().map(|Declarator { name, value, .. }| quote!(let #name = #value;));
        return quote! {
            pub struct #name { #(pub #names: usize),* }
            impl #name { pub fn new(#(#given: usize),*) -> Self { #(#sums)* Self { #(#names),* } } }
        };
    }
    let is_bytes = base.is_none() && !name.to_string().ends_with("Args");
    let bytes = is_bytes.then(|| quote!(bytemuck::Pod, bytemuck::Zeroable));
    let (base, kinds) = (base.into_iter(), fields.iter().map(|field| &field.kind));
    quote! {
        #[repr(C)]
        #[derive(Clone, Copy, Debug, #bytes)]
        pub struct #name #generics { #(pub base: #base,)* #(pub #names: #kinds),* }
    }
}
