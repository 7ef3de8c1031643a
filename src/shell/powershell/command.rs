//! Finds what a command's name stands for, and starts native programs.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::binding::{Bound, Element, bind};
use super::knowledge::{Fact, Region};
use super::scan::is_dash;
use super::token::{Command, Form, Word};
use super::value::Value;
use super::walk::Walker;
use crate::shell::arg::{ANY, Arg, has_holes};
use crate::shell::context::{Context, Stream};
use crate::shell::grammar::{Access, Grammar, Grammars, Space};
use crate::shell::invoke::Identity;
use crate::shell::path::is_wild;
use crate::shell::{Span, windows};

/// Each alias with its cmdlet.
static ALIASES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let lines = include_str!("aliases.txt").lines().filter(|line| !line.starts_with('#'));
    let lines = lines.filter_map(|line| line.split_once(' '));
    lines.flat_map(|(cmdlet, aliases)| aliases.split(' ').map(move |alias| (alias, cmdlet))).collect()
});
/// Aliases in Windows PowerShell, but programs in pwsh on Windows.
const PROGRAMS_TOO: [&str; 3] = ["curl", "wget", "sc"];
const READING_VERBS: [&str; 6] = ["get-", "test-", "show-", "find-", "measure-", "convertto-"];
/// Aliases that pwsh has on Windows only.
const UNIX_PROGRAMS: [&str; 16] = [
    "cat", "cp", "diff", "kill", "ls", "man", "mkdir", "mount", "mv", "ps", "rm", "rmdir", "sleep", "sort", "tee",
    "write",
];

impl<'a> Walker<'_, 'a> {
    /// `input` is what the stage before it yields.
    pub fn command(&mut self, command: &Command, input: Option<&Value>) -> Value {
        let (target, span) = (self.target(&command.name), command.name.span);
        if !self.reader.spend(300 + input.map_or(0, Value::weight), span) {
            return Value::Unknown;
        }
        let elements = self.elements(&command.words);
        command.redirections.iter().for_each(|target| self.redirect(target));
        let index = self.reader.reading.invocations.len();
        let (output, grammar) = match target {
            Value::Block => (Value::Unknown, None),
            Value::Text(name) => self.named(Arg::new(name.trim(), span), &elements, input),
            _ => (self.native(Arg::new(ANY, span), &elements, input), None),
        };
        let parent = self.context.parent;
        if self.reader.reading.invocations.len() > index {
            self.context.parent = Some(index);
        }
        let is_local = grammar.is_some_and(|grammar| !grammar.elsewhere && !grammar.unknown);
        let is_parallel = elements.iter().any(|element| element.abbreviates("-parallel"));
        let region = if is_local && !is_parallel { Region::Block } else { Region::Remote };
        let item = input.filter(|input| is_local && matches!(input, Value::Files(_) | Value::Output(_)));
        for block in command.words.iter().filter_map(Word::block) {
            let item = match item {
                Some(Value::Output(_)) => Value::Output(Stream::Unknown),
                item => item.cloned().unwrap_or_default(),
            };
            self.block(block, region, item);
        }
        self.context.parent = parent;
        if command.redirections.is_empty() { output } else { Value::Unknown }
    }

    fn target(&mut self, name: &Word) -> Value {
        match name.block() {
            Some(block) => {
                self.block(block, Region::Block, Value::Unknown);
                Value::Block
            }
            None => self.word(name),
        }
    }

    fn elements<'w>(&mut self, words: &'w [Word]) -> Vec<Element<'w>> {
        // A block is read once its command has been listed.
        let mut value = |word: &Word| if word.block().is_some() { Value::Block } else { self.word(word) };
        let element = |word: &'w Word| match &word.form {
            Form::Parameter(_, attached) => Element { word, value: attached.as_deref().map(&mut value) },
            _ => Element { word, value: Some(value(word)) },
        };
        words.iter().map(element).collect()
    }

    fn word(&mut self, word: &Word) -> Value {
        match &word.form {
            Form::Bare { parts, .. } => Value::Text(self.interpolate(parts, word.span)),
            Form::Expression(expression) => self.statement(expression),
            Form::List(words) => Value::list(words.iter().map(|word| self.word(word)).collect::<Vec<_>>()),
            Form::Splat(name) => self.variable(name, word.span),
            Form::Parameter(..) | Form::Verbatim(_) => Value::Unknown,
        }
    }

    pub fn redirect(&mut self, target: &Word) {
        let (value, context) = (self.word(target), self.present());
        if !matches!(value, Value::Null) {
            self.reader.redirect(&windows::path_arg(value.arg(target.span), self.reader.home), Access::WRITE, &context);
        }
    }

    /// Returns the output, and the grammar if it is a cmdlet.
    fn named(&mut self, program: Arg, elements: &[Element], input: Option<&Value>) -> (Value, Option<&'a Grammar>) {
        let mut name = program.text.to_lowercase();
        if !self.knowledge.holds(Fact::Command(name.clone())) {
            self.unreadable(program.span, "is an alias that the command itself makes");
            name = self.aliases.get(&name).cloned().unwrap_or(name);
        }
        let grammars = self.reader.grammars;
        let alias = ALIASES.get(name.as_str()).copied();
        let cmdlet = alias.or_else(|| cmdlet_name(&name));
        let grammar = cmdlet.and_then(|cmdlet| grammars.within(Space::Cmdlet, &cmdlet.to_lowercase()));
        if alias.is_none() && grammar.is_none() && self.is_own_function(&name) {
            // An advanced function takes -OutVariable and the like.
            self.note_variables(&bind(Grammar::none(), elements, self.reader.home));
            return (Value::Unknown, None);
        }
        let is_program = |name: &str| grammars.knows(name);
        let Some(cmdlet) = cmdlet.filter(|_| alias.is_some() || grammar.is_some() || !is_program(&name)) else {
            return (self.native(program, elements, input), None);
        };
        let grammar = grammar.unwrap_or(Grammar::none());
        let bound = bind(grammar, elements, self.reader.home);
        let (as_cmdlet, as_program) = self.readings(&name, &bound);
        let printed = as_program.then(|| self.native(program.clone(), elements, input));
        let shown =
            capitalized(if alias.is_some() { cmdlet } else { program.text.rsplit('\\').next().unwrap_or(cmdlet) });
        let output = as_cmdlet.then(|| self.cmdlet(program, shown, bound, elements, input));
        (printed.xor(output).unwrap_or_default(), Some(grammar))
    }

    /// An alias goes before a function, and Windows' modules bring many, such as `rsmbs` for Remove-SmbShare.
    fn is_own_function(&mut self, name: &str) -> bool {
        let cannot_harm = name.len() <= 2 || READING_VERBS.iter().any(|verb| name.starts_with(verb));
        (cannot_harm || !self.on_windows) && self.knowledge.get(&format!("function:{name}"), false).is_some()
    }

    /// Whether to read an alias as its cmdlet, and as the program of that name. Where both may run, both count.
    fn readings(&self, name: &str, bound: &Bound) -> (bool, bool) {
        let binds = bound.call.unlisted.is_none();
        let spells_parameter = binds && bound.longest_name > 3;
        match name {
            "sc" => (true, !spells_parameter),
            _ if PROGRAMS_TOO.contains(&name) => (spells_parameter || bound.longest_name > 5, !spells_parameter),
            _ if UNIX_PROGRAMS.contains(&name) => (self.on_windows || binds, !self.on_windows || !binds),
            _ => (true, false),
        }
    }

    fn native(&mut self, program: Arg, elements: &[Element], input: Option<&Value>) -> Value {
        let span = program.span;
        let is_script = program.text.to_lowercase().ends_with(".ps1");
        let mut argv = vec![program];
        let mut after_dashes = false;
        for element in elements {
            match element.word.form {
                // There pwsh splits `-a:b` in two.
                Form::Parameter(_, Some(_)) if after_dashes => argv.push(Value::Unknown.arg(element.word.span)),
                _ => self.native_words(element, &mut argv),
            }
            after_dashes |=
                argv.last().is_some_and(|last| last.text.chars().count() == 2 && last.text.chars().all(is_dash));
        }
        let mut context = self.present();
        if let Some(input) = input {
            context.input = input.stream(span);
        }
        let output = self.sending(&argv.clone(), input, |walker| walker.start_native(argv, &context));
        if is_script {
            self.knowledge.revoke(Fact::Variables);
            return Value::Unknown;
        }
        Value::Output(output)
    }

    /// Credentials that the script has read can leave only with input, or with a word known only at run time.
    pub fn sending<T>(&mut self, argv: &[Arg], input: Option<&Value>, start: impl FnOnce(&mut Self) -> T) -> T {
        let exposed = self.reader.hazards.exposed;
        self.reader.hazards.exposed &= input.is_some() || argv.iter().any(|arg| has_holes(&arg.text));
        let output = start(self);
        self.reader.hazards.exposed |= exposed;
        output
    }

    pub fn start_native(&mut self, mut argv: Vec<Arg>, context: &Context) -> Stream {
        // A sign that is only a value still makes pwsh pass the rest as it stands.
        let verbatim = argv.iter().position(|arg| arg.text == "--%").unwrap_or(argv.len());
        for (position, arg) in argv.iter_mut().enumerate() {
            if position >= verbatim {
                *arg = Value::Unknown.arg(arg.span);
            }
            arg.windows = self.on_windows || position == 0 && arg.text.contains('\\');
        }
        self.reader.start(&argv, context)
    }

    fn native_words(&mut self, element: &Element, argv: &mut Vec<Arg>) {
        let Element { word, value } = element;
        let span = word.span;
        let typed = self.reader.reading.text(span);
        let unknown = Value::Unknown.arg(span);
        // pwsh gives a program a bare list with its commas, as it was typed.
        let listed = |value: &Value| {
            let is_plain =
                !typed.contains(char::is_whitespace) && value.items().iter().all(|item| matches!(item, Value::Text(_)));
            is_plain.then(|| value.items().iter().map(Value::text).collect::<Vec<_>>().join(","))
        };
        match (&word.form, value) {
            (Form::Verbatim(line), _) if line.contains('%') || !line.is_ascii() => argv.push(unknown),
            (Form::Verbatim(line), _) if self.on_windows || !line.contains(['"', '\'', '\\', '*', '?', '[', '~']) => {
                argv.extend(windows::split_line(line, span));
            }
            (Form::Parameter(name, _), None) => argv.push(Arg::new(name, span)),
            (Form::Parameter(name, _), Some(value)) => {
                argv.push(listed(value).map_or(Arg { text: format!("{name}:{ANY}"), ..unknown }, |text| {
                    Arg::new(format!("{name}:{text}"), span)
                }));
            }
            (Form::List(_), Some(value)) => argv.push(
                listed(value)
                    .filter(|text| self.on_windows || !is_wild(text) && !text.contains('~'))
                    .map_or(unknown, |text| Arg::new(text, span)),
            ),
            (Form::Expression(_), Some(Value::Block))
                if argv.first().is_some_and(|program| windows::is_powershell(&program.text)) =>
            {
                // It is sent as an encoded command, and has been read.
                argv.push(Arg::new("exit", span));
            }
            (Form::Bare { quoted, .. }, Some(Value::Text(text))) => argv.push(self.expanded(text, !quoted, span)),
            (form, Some(value)) => {
                let is_quoted = matches!(form, Form::Expression(_))
                    && typed.starts_with(['"', '\'', '@'])
                    && typed.ends_with(['"', '\'', '@']);
                for item in value.items().iter().filter(|item| !matches!(item, Value::Null)) {
                    argv.push(match item {
                        Value::Text(text) => self.expanded(text, !is_quoted, span),
                        other => other.arg(span),
                    });
                }
            }
            (_, None) => {}
        }
    }

    /// Outside Windows, pwsh expands `~` and wildcards in what is not quoted.
    fn expanded(&self, text: &str, may_expand: bool, span: Span) -> Arg {
        if self.on_windows || !may_expand {
            return Arg::new(text, span);
        }
        let text = match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => format!("{}{rest}", self.reader.home),
            None => text.to_owned(),
        };
        let pattern = Some(text.replace('\\', "/")).filter(|pattern| is_wild(pattern));
        Arg { splits: pattern.is_some(), pattern, ..Arg::new(text, span) }
    }
}

pub fn is_own_name(program: &str) -> bool {
    let name = program.to_lowercase();
    ALIASES.contains_key(name.as_str()) || cmdlet_name(&name).is_some()
}

pub fn could_name_command(grammars: &Grammars, word: &str) -> bool {
    let name = word.to_lowercase();
    !name.chars().all(char::is_alphanumeric)
        || ALIASES.contains_key(name.as_str())
        || grammars.knows(&name)
        || grammars.within(Space::Windows, &name).is_some()
}

/// A cmdlet as a rule names it, with its parameters bound.
pub fn identify_in_rule<'g>(grammars: &'g Grammars, program: &str, args: &[Arg]) -> Option<Identity<'g>> {
    let name = Some(program.to_lowercase()).filter(|name| !grammars.knows(name))?;
    let cmdlet = ALIASES.get(name.as_str()).copied().or_else(|| cmdlet_name(&name).map(|_| program))?;
    let grammar = grammars.within(Space::Cmdlet, &cmdlet.to_lowercase())?;
    let form = |arg: &Arg| match arg.text.starts_with('-') {
        true => (Form::Parameter(arg.text.clone(), None), None),
        false => (Form::List(Vec::new()), Some(Value::Text(arg.text.clone()))),
    };
    let words: Vec<_> =
        args.iter().map(form).map(|(form, value)| (Word { form, span: Span::default() }, value)).collect();
    let elements: Vec<_> = words.iter().map(|(word, value)| Element { word, value: value.clone() }).collect();
    Some(Identity { name: capitalized(cmdlet), call: bind(grammar, &elements, "~").call, on_system_path: true })
}

/// The name without its module, if it has the form `verb-noun`.
fn cmdlet_name(name: &str) -> Option<&str> {
    let name = match name.split_once('\\') {
        Some((module, name)) if module.starts_with("microsoft.") || !module.contains(['.', ':', '/', '~']) => name,
        _ => name,
    };
    let (verb, noun) = name.split_once('-')?;
    let is_word = |text: &str| !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric());
    (is_word(verb) && is_word(noun) && !has_holes(name)).then_some(name)
}

/// Rules know a cmdlet by its capitals.
fn capitalized(name: &str) -> String {
    let mut starts = true;
    let letter =
        |letter: char| if std::mem::replace(&mut starts, letter == '-') { letter.to_ascii_uppercase() } else { letter };
    name.chars().map(letter).collect()
}
