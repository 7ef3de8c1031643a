//! Indexes `grammars/*.toml` by program name, so that a run parses only the grammars that it meets.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=grammars");
    let mut files = fs::read_dir("grammars")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort();

    let mut pieces = Vec::new();
    let mut names = BTreeMap::new();
    for file in &files {
        let place = file.display();
        let programs: toml::Table = fs::read_to_string(file)?.parse().map_err(|error| format!("{place}: {error}"))?;
        for (program, mut grammar) in programs {
            let aliases = grammar.get("aliases").and_then(toml::Value::as_str).unwrap_or_default();
            for name in aliases.split_whitespace().chain([program.as_str()]) {
                // An alias is in the space of its table, such as `ps:`, where case does not count.
                let name = match program.split_once(':').filter(|(space, _)| !space.is_empty()) {
                    Some((space, _)) if name != program => format!("{space}:{}", name.to_lowercase()),
                    Some(_) => name.to_lowercase(),
                    None => name.to_owned(),
                };
                if let Some((_, other)) = names.insert(name.clone(), (pieces.len(), file)) {
                    return Err(format!("{place}: {name} is also in {}", other.display()).into());
                }
            }
            if let Some(table) = grammar.as_table_mut() {
                table.remove("examples");
            }
            pieces.push((program, toml::to_string(&grammar)?));
        }
    }

    let (patterns, names): (Vec<_>, Vec<_>) =
        names.into_iter().map(|(name, (piece, _))| (name, piece)).partition(|(name, _)| name.contains(['*', '?']));
    let mut code = String::new();
    writeln!(code, "static PIECES: [(&str, &str); {}] = {pieces:?};", pieces.len())?;
    writeln!(code, "static NAMES: &[(&str, usize)] = &{names:?};")?;
    writeln!(code, "static PATTERNS: &[(&str, usize)] = &{patterns:?};")?;
    writeln!(code, "const COUNT: usize = {};", pieces.len())?;
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("grammars.rs"), code)?)
}
