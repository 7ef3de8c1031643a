//! Names that only Windows' shells look up. A table's name starts with its space, and letter case does not count.

use std::slice::Iter;

use super::call::Call;
use super::role::Role;
use super::schema::{Grammar, Syntax};
use crate::shell::arg::Arg;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Cmdlet,
    Dotnet,
    /// Programs.
    Windows,
    /// What is built into cmd.
    Builtin,
}

impl Space {
    pub fn of(name: &str) -> Option<Self> {
        [Self::Cmdlet, Self::Dotnet, Self::Windows, Self::Builtin]
            .into_iter()
            .find(|space| name.starts_with(space.prefix()))
    }

    pub fn prefix(self) -> &'static str {
        match self {
            Self::Cmdlet => "ps:",
            Self::Dotnet => "net:",
            Self::Windows => "win:",
            Self::Builtin => "cmd:",
        }
    }

    /// Gives a grammar what all in this space have.
    pub(super) fn adopt(self, grammar: &mut Grammar) {
        grammar.aliases = grammar.aliases.map(|alias| format!("{}{}", self.prefix(), alias.to_lowercase()));
        let has_switches = matches!(self, Self::Windows | Self::Builtin);
        grammar.help.get_or_insert_with(|| if has_switches { "/?" } else { "-?" }.to_owned().into());
        grammar.syntax.0.extend(has_switches.then_some(Syntax::Slashes));
    }
}

impl<'g> Call<'g> {
    /// Parses the arguments of a Windows program, with those that rules test in lower case.
    pub fn parse_windows(program: &'g Grammar, args: &[Arg]) -> Self {
        let mut call = Self::parse(program, args);
        let is_data = |role: Role| role == Role::Text && program.reader.is_none();
        let roles: Vec<_> = call.early_operands().assign(&call.operands).map(|(role, _)| role).collect();
        let values = call.options.iter_mut().filter(|given| given.spec.is_some_and(|spec| spec.roles == [Role::Text]));
        let operands = call.operands.iter_mut().zip(roles).filter(|(_, role)| is_data(*role)).map(|(arg, _)| arg);
        operands.chain(values.flat_map(|given| &mut given.values)).for_each(|arg| arg.text.make_ascii_lowercase());
        call
    }

    /// Takes `/s`, `-S`, `/s/q`, `/si` and `/format:csv`. Returns whether the word was such.
    pub(super) fn try_switch(&mut self, arg: &Arg, rest: &mut Iter<Arg>) -> bool {
        let Some(text) = arg.text.strip_prefix(['/', '-']).filter(|text| !text.is_empty()) else { return false };
        self.note_splitting(arg, false);
        let (names, value) =
            text.split_once([':', '=']).map_or((text, None), |(names, _)| (names, Some(names.len() + 2)));
        let mut names = names.split('/').peekable();
        while let Some(name) = names.next() {
            let typed = if name == "?" && arg.text.starts_with('/') {
                "/?".to_owned()
            } else {
                format!("-{}", name.to_lowercase())
            };
            let letter = |letter: char| self.exact(&format!("-{letter}")).filter(|spec| spec.roles.is_empty());
            let cluster: Option<Vec<_>> = typed.chars().skip(1).map(letter).collect();
            let by_pattern = || {
                self.chain().find_map(|grammar| grammar.options.by_pattern(&typed)).filter(|_| arg.literal().is_some())
            };
            match (self.exact(&typed), cluster) {
                (None, Some(letters)) if value.is_none() && (2..8).contains(&letters.len()) => {
                    letters.into_iter().for_each(|spec| self.option(Some(spec), String::new(), None, arg, rest));
                }
                (spec, _) => {
                    self.option(spec.or_else(by_pattern), typed, value.filter(|_| names.peek().is_none()), arg, rest)
                }
            }
        }
        true
    }
}
