//! The part of a header that names the columns, the classes, the sensors and the categories.

use super::text::{Source, characters, double, float};
use crate::policy::parts::Policy;
use crate::tables::{Categories, ClassType, MISSING};

/// If the labels were numbers or Booleans: a function that gives a class as one.
pub(super) fn write_values(c: &mut Source<'_>, policy: &Policy) {
    let labels = policy.labels();
    let is_short =
        |label: &serde_json::Value| label.as_i64().is_some_and(|n| n.unsigned_abs() < 1 << 31);
    let (kind, suffix) = match policy.class_type() {
        ClassType::Text => return,
        ClassType::Boolean => ("int", ""),
        ClassType::Integer if labels.iter().all(is_short) => ("long", "L"),
        ClassType::Integer => ("long long", "LL"),
        ClassType::Float => ("double", ""),
    };
    c.line("/* A class as the labels had it. An index that is out of range gives 0. */");
    c.line(format!("static inline {kind} policy_class_value(int index) {{"));
    for (index, label) in labels.iter().enumerate() {
        let value = match (label.as_bool().map(i64::from).or(label.as_i64()), label.as_f64()) {
            // C has no literal for the least of a type.
            (Some(i64::MIN), _) => format!("{}LL - 1", i64::MIN + 1),
            (Some(whole), _) => format!("{whole}{suffix}"),
            (None, number) => double(&number.unwrap_or_default()),
        };
        c.line(format!("    if (index == {index}) return {value};"));
    }
    c.line("    return 0;\n}\n");
}

/// Returns the bytes of their text.
pub(super) fn write(c: &mut Source<'_>, policy: &Policy) -> usize {
    c.line("#ifndef POLICY_NO_NAMES");
    c.line(include_str!("names.h"));
    let sensors = policy.rule.stages().iter().map(|stage| stage.sensor.clone()).collect();
    let encoding = || policy.preprocessing.encoding.iter().map(|column| &column.categories);
    let categories = encoding().flat_map(Categories::names).cloned().collect();
    let lists = [
        ("column", &policy.columns),
        ("class", &policy.classes),
        ("sensor", &sensors),
        ("category", &categories),
    ];
    let mut bytes = 0;
    for (kind, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
        let item =
            |(at, name): (usize, &String)| c.string(&format!("policy_{kind}_name_{at}"), name);
        let items = Vec::from_iter(names.iter().enumerate().map(item));
        c.table(&format!("char *const POLICY_UNUSED policy_{kind}_names"), items);
        let count = names.len();
        let in_ram = format!("index >= 0 && index < {count} ? policy_{kind}_names[index] : \"\"");
        bytes +=
            function(c, &format!("policy_{kind}_name"), ["long index", "index"], names, &in_ram);
    }
    if !categories.is_empty() {
        let ends = encoding().scan(0, |end, categories| {
            *end += categories.names().len();
            Some(*end)
        });
        c.stored(["long", "long", "category_start"], std::iter::once(0).chain(ends));
        let codes = encoding().flat_map(Categories::codes).map(float);
        c.stored(["float", "float", "category_code"], codes);
        let flags = encoding().flat_map(|categories| {
            categories.names().iter().map(|name| u8::from(categories.find_loosely(name).is_some()))
        });
        c.stored(["signed char", "int", "category_alone"], flags);
        c.line(format!("#define POLICY_MISSING \"{},\"\n", MISSING.join(",")));
        c.line(include_str!("categories.h"));
        bytes += 5 * categories.len() + 8 * (policy.columns.len() + 1);
    }
    for (kind, text) in [("method", &policy.about.method), ("source", &policy.about.source)] {
        let name = format!("policy_{kind}");
        // Too long a text for a literal becomes a table, which is written here.
        c.line("#ifndef POLICY_NAMES_IN_FLASH");
        let string = c.string(&format!("{name}_text"), text);
        c.line(format!("static inline const char *{name}_in_ram(void) {{"));
        c.text += &format!("    return {string};\n}}\n#endif\n");
        let in_ram = format!("{name}_in_ram()");
        bytes += function(c, &name, ["void", "0"], std::slice::from_ref(text), &in_ram);
    }
    c.line("#endif\n");
    bytes
}

/// A function that gives one of these names. On AVR they are in flash, so it copies one to a buffer,
/// and its twin that ends in `_P` points into flash. Returns their bytes.
fn function(
    c: &mut Source<'_>,
    name: &str,
    [parameter, index]: [&str; 2],
    names: &[String],
    in_ram: &str,
) -> usize {
    // C ends a string at its first zero.
    let names = Vec::from_iter(names.iter().flat_map(|name| name.split('\0').take(1)));
    let text = format!("\0{}", names.join("\0"));
    let room = names.iter().map(|name| name.len() + 1).max().unwrap_or(1);
    let find = format!("policy_find_name({name}_list, {index}, {})", names.len());
    c.line("#ifdef POLICY_NAMES_IN_FLASH");
    c.count_table(text.len() + 1);
    c.table(&format!("PROGMEM char {name}_list"), characters(&text));
    c.line(format!("static inline const char *{name}_P({parameter}) {{\n    return {find};\n}}"));
    c.line(format!("static inline const char *{name}({parameter}) {{"));
    c.line(format!("    static char buffer[{room}];\n    return strcpy_P(buffer, {find});\n}}"));
    c.line(format!("#else\nstatic inline const char *{name}({parameter}) {{"));
    c.line(format!("    return {in_ram};\n}}\n#endif\n"));
    text.len()
}
