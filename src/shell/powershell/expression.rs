//! Evaluates expressions as far as they are constant.

use std::rc::Rc;

use super::knowledge::{Fact, Region};
use super::shape::Shape;
use super::token::{Kind, Part, Statement, Token};
use super::value::Value;
use super::walk::Walker;
use crate::shell::Span;
use crate::shell::arg::has_holes;

impl Walker<'_, '_> {
    /// None stands for an unknown value.
    pub fn expression(&mut self, shape: &Shape, tokens: &[Token]) -> Option<Value> {
        Some(match shape {
            Shape::Token(at) => self.token(tokens.get(*at)?),
            Shape::Assignment(target, operator, value) => {
                let (value, operator) = (self.evaluate(value, tokens), tokens.get(*operator)?);
                let value = if symbol(operator) == "=" { value } else { Value::Unknown };
                self.assign(target, value, tokens, operator.span);
                Value::Unknown
            }
            Shape::Operators(first, later) => self.operators(first, later, tokens)?,
            Shape::Unary(operator, operand) => {
                let operator = tokens.get(*operator)?;
                match &operator.kind {
                    Kind::Type(name) => {
                        let value = self.evaluate(operand, tokens);
                        return Some(self.convert(name, value, operator.span));
                    }
                    _ if matches!(symbol(operator), "++" | "--") => {
                        self.assign(operand, Value::Unknown, tokens, operator.span)
                    }
                    _ => drop(self.evaluate(operand, tokens)),
                }
                Value::Unknown
            }
            Shape::Member { of, access, name, arguments } => {
                let arguments = match arguments.and_then(|at| tokens.get(at)).map(|token| &token.kind) {
                    Some(Kind::Arguments(arguments)) => Some(arguments.as_slice()),
                    _ => None,
                };
                self.member(of, symbol(tokens.get(*access)?) == "::", tokens.get(*name)?, arguments, tokens)
            }
            Shape::Index(of, index) => {
                let of = self.evaluate(of, tokens);
                self.token(tokens.get(*index)?);
                match of {
                    Value::Output(_) => Value::Output(Default::default()),
                    _ => Value::Unknown,
                }
            }
            Shape::Clauses(_) | Shape::Chain(_) | Shape::Pipeline(_) => self.evaluate(shape, tokens),
        })
    }

    pub fn token(&mut self, token: &Token) -> Value {
        match &token.kind {
            Kind::Command(command) => return self.command(command, None),
            Kind::Variable(name) => return self.variable(name, token.span),
            Kind::Text(parts) => return Value::Text(self.interpolate(parts, token.span)),
            Kind::Number(text) if text.parse::<u32>().is_ok_and(|number| number.to_string() == *text) => {
                return Value::Number(text.clone());
            }
            Kind::Number(_) => return Value::any_number(),
            Kind::Group(script) => return self.script(script, Region::Branch),
            Kind::Array(script) => {
                return match self.script(script, Region::Branch) {
                    _ if script.is_empty() => Value::list([]),
                    same @ (Value::List(_) | Value::Files(_) | Value::Output(_)) => same,
                    single @ (Value::Text(_) | Value::Number(_) | Value::Table(_)) => Value::list([single]),
                    _ => Value::Local,
                };
            }
            Kind::Block(script) => {
                self.block(script, Region::Remote, Value::Unknown);
                return Value::Block;
            }
            Kind::Table(entries) => return self.table(entries),
            Kind::Parameters(parameters) => self.parameters(parameters, token.span),
            Kind::Redirection(Some(target)) => self.redirect(target),
            Kind::Arguments(script) | Kind::Each(_, script) => drop(self.script(script, Region::Branch)),
            Kind::Type(_) | Kind::Symbol(_) | Kind::Name(_) | Kind::Redirection(None) => {}
        }
        Value::Unknown
    }

    pub fn interpolate(&mut self, parts: &[Part], span: Span) -> String {
        let mut text = String::new();
        for part in parts {
            match part {
                Part::Plain(plain) => text.push_str(plain),
                Part::Variable(name) => text.push_str(&self.variable(name, span).text()),
                Part::Code(script) => text.push_str(&self.script(script, Region::Branch).text()),
            }
        }
        self.reader.spend(text.len(), span);
        text
    }

    fn table(&mut self, entries: &[(Statement, Statement)]) -> Value {
        let mut known = Vec::new();
        for (key, value) in entries {
            let key = self.statement(key).text();
            known.push((key, self.within(Region::Branch, |walker| walker.statement(value))));
        }
        // A key that abbreviates `Expression` makes a calculated property.
        if known.iter().any(|(key, value)| !value.is_text() || key.starts_with(['e', 'E'])) {
            self.knowledge.revoke(Fact::Members);
        }
        if known.iter().any(|(key, _)| has_holes(key)) { Value::Local } else { Value::Table(Rc::from(known)) }
    }

    fn operators(&mut self, first: &Shape, later: &[(usize, Shape)], tokens: &[Token]) -> Option<Value> {
        let mut value = self.evaluate(first, tokens);
        if symbol(tokens.get(later.first()?.0)?) == "," {
            let others: Vec<_> = later.iter().map(|(_, item)| self.evaluate(item, tokens)).collect();
            return Some(Value::list([value].into_iter().chain(others)));
        }
        for (operator, operand) in later {
            let (operator, right) = (tokens.get(*operator)?, self.evaluate(operand, tokens));
            value = match (symbol(operator), value) {
                ("+", Value::Text(left)) => Value::Text(left + &right.text()),
                ("-join", Value::List(items)) if self.reader.spend(items.len() * right.weight(), operator.span) => {
                    Value::Text(items.iter().map(Value::text).collect::<Vec<_>>().join(&right.text()))
                }
                ("-join" | "-f", _) => Value::any_text(),
                ("-split" | "-replace", _) => Value::Output(Default::default()),
                ("-as", value) => self.convert(type_of(operand, tokens).unwrap_or("…"), value, operator.span),
                _ => Value::Unknown,
            };
        }
        Some(value)
    }
}

fn symbol(token: &Token) -> &str {
    if let Kind::Symbol(symbol) = &token.kind { symbol } else { "" }
}

/// The name, if it is a type in brackets.
pub fn type_of<'t>(shape: &Shape, tokens: &'t [Token]) -> Option<&'t str> {
    let Shape::Token(at) = shape else { return None };
    if let Kind::Type(name) = &tokens.get(*at)?.kind { Some(name) } else { None }
}
