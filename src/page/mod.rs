//! A report as one HTML page, with no script and nothing to fetch.

mod plot;

pub use plot::{Level, Line, Plot};

const STYLE: &str = include_str!("page.css");

/// `title` is text, and `body` is HTML. `style` is added to the style sheet.
pub fn document(title: &str, style: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{STYLE}{style}</style>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"#
    )
}

pub struct TableRow {
    pub class: &'static str,
    /// The first cell, as HTML.
    pub heading: String,
    /// The other cells, as text.
    pub cells: Vec<String>,
}

/// On a narrow screen each row becomes a card, in which every cell repeats its column's name.
pub fn table(columns: &[&str], rows: impl Iterator<Item = TableRow>) -> String {
    let header: String =
        columns.iter().map(|name| format!(r#"<th scope="col">{}</th>"#, escape(name))).collect();
    let cell =
        |(name, text): (&&str, &String)| format!(r#"<td data-name="{}">{}</td>"#, escape(name), escape(text));
    let row = |TableRow { class, heading, cells }| {
        let cells: String = columns.iter().skip(1).zip(&cells).map(cell).collect();
        format!("<tr class=\"{class}\"><th scope=\"row\">{heading}</th>{cells}</tr>\n")
    };
    let rows: String = rows.map(row).collect();
    format!(
        "<div class=\"wide\"><table><thead><tr>{header}</tr></thead><tbody>\n{rows}</tbody></table></div>\n"
    )
}

/// Terms with their descriptions, both as text.
pub fn definitions<'a>(all: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let one = |(term, text): (&str, String)| format!("<dt>{}</dt><dd>{}</dd>", escape(term), escape(&text));
    format!("<dl>{}</dl>\n", all.into_iter().map(one).collect::<String>())
}

pub fn list(items: &[String]) -> String {
    format!(
        "<ul>{}</ul>\n",
        items.iter().map(|item| format!("<li>{}</li>", escape(item))).collect::<String>()
    )
}

/// For an element's text, or an attribute in double quotes.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
