//! CSV that a spreadsheet can open safely.

use std::borrow::Cow;

/// Text that a spreadsheet will not take for a formula. A negative number stays as it is.
pub fn inert(text: &str) -> Cow<'_, str> {
    let number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !number;
    if formula { format!("'{text}").into() } else { text.into() }
}

/// `header` is the first line as it is written.
pub fn table(header: &str, lines: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let lines = lines.into_iter().map(|line| line.iter().map(|cell| inert(cell).into()).collect());
    [format!("{header}\n").into(), verbatim(lines)].concat()
}

pub fn verbatim(lines: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for line in lines {
        // Writing to a vector cannot fail.
        let _ = writer.write_record(line);
    }
    writer.into_inner().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_stays_text() {
        assert_eq!(["-1", "-1+2", "@a", "a="].map(inert), ["-1", "'-1+2", "'@a", "a="]);
        assert_eq!(table("a,b", [vec!["=a,\"b".into(), "".into()]]), b"a,b\n\"'=a,\"\"b\",\n");
    }
}
