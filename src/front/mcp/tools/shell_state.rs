//! The folder and the variables of a shell between calls, from what the shell reports before and after each command.

use std::collections::{BTreeMap, BTreeSet};

use crate::front::mcp::reply::Reply;
use crate::front::mcp::spool::Spool;
use crate::policy::{STATE_BEGINS, STATE_ENDS};

/// The folder and the variables together. They go in front of every command.
const MAX_STATE_BYTES: usize = 32 << 10;
/// Variables that the shell keeps up itself, as it does those that start with `BASH`.
const SHELLS_OWN: &str = "_ PWD OLDPWD SHELLOPTS SHLVL RANDOM SRANDOM SECONDS LINENO EPOCHSECONDS EPOCHREALTIME HISTCMD \
    OPTIND PIPESTATUS FUNCNAME";

#[derive(Default)]
pub(super) struct ShellState {
    pub folder: Option<String>,
    /// For each variable that is not as a new shell has it, the statement that makes it so.
    changes: BTreeMap<String, String>,
}

/// What a shell said of itself.
pub(super) struct Report {
    folder: String,
    /// For each variable, the statement that sets it.
    variables: BTreeMap<String, String>,
}

impl ShellState {
    pub fn starting_in(folder: Option<String>) -> Result<ShellState, Reply> {
        match folder {
            Some(folder) if folder.len() > MAX_STATE_BYTES => Err(Reply::invalid("`cwd` is too long")),
            _ => Ok(ShellState { folder, ..ShellState::default() }),
        }
    }

    /// The command, after the statements that restore the variables.
    pub fn before(&self, command: &str) -> String {
        self.changes.values().flat_map(|statement| [statement, "; "]).chain([command]).collect()
    }

    /// Takes on what a command left behind, or stays as it was and says why.
    pub fn update(&mut self, reports: &[Report]) -> Result<(), String> {
        let [new, .., left] = reports else {
            return Err("the shell could not report, so the folder and variables are as before this call".to_owned());
        };
        let set = left.variables.iter().filter(|(name, statement)| new.variables.get(*name) != Some(statement));
        let unset = new.variables.keys().filter(|name| !left.variables.contains_key(*name));
        let changes: BTreeMap<String, String> = set
            .map(|(name, statement)| (name.clone(), statement.clone()))
            .chain(unset.map(|name| (name.clone(), format!("unset {name}"))))
            .collect();
        if left.folder.len() + changes.values().map(String::len).sum::<usize>() > MAX_STATE_BYTES {
            return Err(format!(
                "the variables pass the limit of {MAX_STATE_BYTES} bytes, so all is as before this call"
            ));
        }
        *self = ShellState { folder: Some(left.folder.clone()), changes };
        Ok(())
    }
}

/// Takes the shell's first and last reports out of its stderr.
pub(super) fn take_reports(stderr: &mut Spool) -> Vec<Report> {
    let mut take = |last: bool| {
        let kept = stderr.kept();
        let mut places = kept.windows(STATE_BEGINS.len());
        let is_mark = |bytes: &[u8]| bytes == STATE_BEGINS;
        let begins = if last { places.rposition(is_mark) } else { places.position(is_mark) }?;
        let rest = kept.get(begins + STATE_BEGINS.len()..)?;
        let length = rest.windows(STATE_ENDS.len()).position(|bytes| bytes == STATE_ENDS);
        // One that was broken off is cut out too, since it is no output of the command's.
        let ends = length.map_or(kept.len(), |length| begins + STATE_BEGINS.len() + length + STATE_ENDS.len());
        let report = length.and_then(|length| Report::read(&String::from_utf8_lossy(rest.get(..length)?)));
        stderr.cut(begins..ends);
        report
    };
    [take(false), take(true)].into_iter().flatten().collect()
}

impl Report {
    fn read(text: &str) -> Option<Report> {
        let (folder, rest) = text.split_once("\n\0")?;
        let (exports, assignments) = rest.split_once('\0')?;
        let exported: BTreeSet<&str> =
            statements(exports).filter_map(|line| line.split('=').next()?.rsplit(' ').next()).collect();
        // Bash lists its functions last.
        let assignments =
            statements(assignments).map_while(|line| line.split_once('=').filter(|(name, _)| is_name(name)));
        let is_carried = |(name, value): &(&str, &str)| {
            !value.starts_with('(') && !name.starts_with("BASH") && !SHELLS_OWN.split(' ').any(|own| own == *name)
        };
        let statement = |(name, value): (&str, &str)| {
            (name.to_owned(), format!("{}{name}={value}", if exported.contains(name) { "export " } else { "" }))
        };
        let variables = assignments.filter(is_carried).map(statement).collect();
        folder.starts_with('/').then(|| Report { folder: folder.to_owned(), variables })
    }
}

/// Splits what a shell lists at each line end that is not quoted.
fn statements(text: &str) -> impl Iterator<Item = &str> {
    // The quote that is open, with `$` for `$'`.
    let (mut quote, mut previous, mut is_escaped) = (None, ' ', false);
    text.split_terminator(move |character| {
        let was_escaped = std::mem::take(&mut is_escaped);
        match (quote, character) {
            _ if was_escaped => {}
            (None | Some('"' | '$'), '\\') => is_escaped = true,
            (None, '\'') if previous == '$' => quote = Some('$'),
            (None, '\'' | '"') => quote = Some(character),
            (Some('\'' | '$'), '\'') | (Some('"'), '"') => quote = None,
            _ => {}
        }
        previous = if was_escaped { ' ' } else { character };
        character == '\n' && quote.is_none() && !was_escaped
    })
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
