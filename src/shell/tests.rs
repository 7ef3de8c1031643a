//! Tests of the whole reader.

use std::path::Path;

use super::*;

#[test]
fn every_grammar_agrees_with_its_examples() {
    let mut failures = Vec::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("grammars").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let file = (path.file_name().unwrap().to_string_lossy().into_owned(), std::fs::read_to_string(&path).unwrap());
        match Grammars::parse(vec![file]) {
            Ok(parsed) => failures
                .extend(parsed.own().iter().flat_map(|program| examples::failures(program, &Grammars::builtin()))),
            Err(error) => failures.push(error),
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
}
