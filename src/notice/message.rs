//! One message, and the forms in which its quotations stay text.

/// Every piece has been through `text::visible`, and only a quotation has line breaks.
pub(super) struct Message {
    /// Our words and declared names alone, so it may stand in a header.
    pub title: String,
    pub parts: Vec<Part>,
}

pub(super) enum Part {
    Words(String),
    /// Holds a caller's text. Each line begins with a label or a bar of ours.
    Quotation(String),
    Link(String),
}

impl Message {
    /// The parts, with each quotation and link in the given form.
    pub fn lines(&self, quote: impl Fn(&str) -> String, link: impl Fn(&str) -> String) -> Vec<String> {
        let line = |part: &Part| match part {
            Part::Words(words) => words.clone(),
            Part::Quotation(text) => quote(text),
            Part::Link(url) => link(url),
        };
        self.parts.iter().map(line).collect()
    }

    pub fn text(&self, quote: impl Fn(&str) -> String, link: impl Fn(&str) -> String) -> String {
        format!("{}\n{}", self.title, self.lines(quote, link).join("\n"))
    }

    pub fn plain(&self) -> String {
        self.text(|text| format!("\n{text}\n"), str::to_owned)
    }

    /// In the few tags that mail, Matrix and Telegram all know.
    pub fn html(&self, line_break: &str) -> String {
        let line = |part: &Part| match part {
            Part::Words(words) => escape_html(words),
            Part::Quotation(text) => format!("<pre><code>{}</code></pre>", escape_html(text)),
            Part::Link(url) => format!("<a href=\"{0}\">{0}</a>", escape_html(url)),
        };
        let lines: Vec<_> = self.parts.iter().map(line).collect();
        format!("<b>{}</b>{line_break}{}", escape_html(&self.title), lines.join(line_break))
    }
}

/// A Markdown code block that the text cannot close. Markdown has no escape in one, so this is `text::visible`'s.
pub(super) fn fenced(text: &str) -> String {
    format!("```\n{}\n```", text.replace("``", "`⟨U+0060⟩"))
}

/// For an element's content, and for our own links, which hold no quotes.
pub(super) fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
