//! What a caller tells Gatehouse itself along with a request, in variables or in words in front of the command.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::ssh::refusal::Refusal;

pub(super) const MAX_REASON_BYTES: usize = 2000;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub confirmed: bool,
    pub reason: Option<String>,
    pub wait: Option<Duration>,
}

impl Options {
    /// Takes the options out of the variables and off the front of the command, so that they reach no host.
    pub fn take(env: &mut BTreeMap<String, String>, command: &mut &str) -> Result<Options, Refusal> {
        let mut options = Options::default();
        // Many clients send LC_* unasked, and nothing else gets through a ControlMaster.
        for name in ["LC_GATEHOUSE_WAIT", "GATEHOUSE_WAIT", "LC_GATEHOUSE_REASON", "GATEHOUSE_REASON"] {
            if let Some(value) = env.remove(name) {
                options.set(name.trim_start_matches("LC_"), &value)?;
            }
        }
        while let Some((name, value, rest)) = leading_assignment(command) {
            if !options.set(name, value)? {
                break;
            }
            *command = rest;
        }
        Ok(options)
    }

    /// Says whether it is an option of ours.
    fn set(&mut self, name: &str, value: &str) -> Result<bool, Refusal> {
        let wrong = |cause: String| Refusal::new(crate::ssh::refusal::Status::Denied, cause).then("Nothing ran.");
        match name {
            "confirm" if value == "true" => self.confirmed = true,
            "GATEHOUSE_REASON" if value.len() > MAX_REASON_BYTES => {
                return Err(wrong(format!("GATEHOUSE_REASON may be at most {MAX_REASON_BYTES} bytes long")));
            }
            "GATEHOUSE_REASON" => self.reason = Some(value.to_owned()).filter(|reason| !reason.is_empty()),
            "GATEHOUSE_WAIT" => {
                let wait = value.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                self.wait = Some(wait.ok_or_else(|| wrong(format!("GATEHOUSE_WAIT must be seconds, not `{value}`")))?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// `NAME=word`, `NAME='words'` or `NAME="words"`, then the rest. The value is only ever text.
fn leading_assignment(command: &str) -> Option<(&str, &str, &str)> {
    let (name, after) = command.trim_start().split_once('=')?;
    let (value, rest) = match after.chars().next()? {
        quote @ ('\'' | '"') => after.strip_prefix(quote)?.split_once(quote)?,
        _ => after.split_at(after.find(char::is_whitespace)?),
    };
    rest.starts_with([' ', '\t', '\n']).then(|| (name, value, rest.trim_start_matches([' ', '\t', '\n'])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_come_off_the_front_and_the_rest_is_left_exactly() {
        let mut env = BTreeMap::from([("LC_GATEHOUSE_WAIT".to_owned(), "9".to_owned())]);
        let mut command = "GATEHOUSE_REASON='disk full' confirm=true  A=1 confirm=true ls";
        let (reason, wait) = (Some("disk full".to_owned()), Some(Duration::from_secs(9)));
        assert_eq!(Options::take(&mut env, &mut command), Ok(Options { confirmed: true, reason, wait }));
        assert!(env.is_empty() && command == "A=1 confirm=true ls");
        for untouched in
            ["echo confirm=true x", "confirm=truely ls", "confirm=true", "confirm=true;ls -l", "confirm=no ls"]
        {
            let mut command = untouched;
            assert_eq!(Options::take(&mut env, &mut command), Ok(Options::default()));
            assert_eq!(command, untouched);
        }
        assert!(Options::take(&mut env, &mut "GATEHOUSE_WAIT=-1 ls").is_err());
    }
}
