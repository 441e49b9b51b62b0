//! The headings and checkboxes of a Markdown text, with their places. What is in code or in a comment is neither.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use crate::backlog::formats::{line_end, line_start, without_byte_order_mark};
use crate::model::regex;

#[derive(Default)]
pub struct Outline {
    pub headings: Vec<Heading>,
    pub boxes: Vec<Checkbox>,
    /// The first line of each outermost list item that has no checkbox, and the index of its heading.
    pub plain_items: Vec<(Range<usize>, Option<usize>)>,
    /// Where each line across the page starts.
    pub rules: Vec<usize>,
    pub comments: Vec<Range<usize>>,
    /// Code in fences, quotations and comments, where a checkbox is only shown. One that is never closed is not here.
    quoted: Vec<Range<usize>>,
    pub front_matter: Option<Range<usize>>,
}

pub struct Heading {
    pub level: usize,
    pub place: Range<usize>,
    /// Its first line, without the hashes.
    pub words: Range<usize>,
    /// Where the next heading starts that is not below it.
    pub section_end: usize,
    /// The index of the heading that it is below.
    pub parent: Option<usize>,
}

pub struct Checkbox {
    /// The whole list item, from the start of its line.
    pub place: Range<usize>,
    /// Where the one byte between the brackets is.
    pub mark: usize,
    /// The rest of its first line.
    pub words: Range<usize>,
    pub is_ticked: bool,
    /// Written `[ ]*`, or within one that is.
    pub is_optional: bool,
    /// The index of the checkbox that it is within.
    pub parent: Option<usize>,
    /// The index of the last heading before it.
    pub heading: Option<usize>,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let source = without_byte_order_mark(text);
        let mut outline = Self::default();
        let front_matter = regex!(r"(?s)\A\n*---[ \t]*\r?\n(\w[\w-]*:.*?\n)---[ \t]*(\r?\n|\z)");
        let mut start = 0;
        if let Some(found) = front_matter.captures(&source) {
            outline.front_matter = found.get(1).map(|fields| fields.range());
            start = found[0].len();
        }
        // For each list item that is open, the innermost checkbox around what it holds.
        let mut items: Vec<Option<usize>> = Vec::new();
        // The last block whose content does not count.
        let mut skipped = 0..0;
        for (event, place) in Parser::new_ext(&source[start..], Options::empty()).into_offset_iter()
        {
            let place = start + place.start..start + place.end;
            let around = items.last().copied().flatten();
            let words = &text[place.clone()];
            match event {
                _ if skipped.start <= place.start && place.end <= skipped.end => {}
                Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                    skipped = place.clone();
                    let is_closed = regex!(r"^\s*>|\n\s*(```+|~~~+)\s*\z").is_match(words);
                    if is_closed || !items.is_empty() {
                        outline.quoted.push(place);
                    }
                }
                Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_)
                    if words.trim_start().starts_with("<!--") =>
                {
                    skipped = place.clone();
                    if let Some(length) = words.find("-->") {
                        let comment = place.start..place.start + length + "-->".len();
                        outline.quoted.push(comment.clone());
                        outline.comments.push(comment);
                    }
                }
                Event::Start(Tag::Item) => {
                    // After a tab, the parser may start an item at the end of the line before.
                    let place = place.end - words.trim_start().len()..place.end;
                    let own = outline.add_checkbox(text, place.clone(), around);
                    if own.is_none() && items.is_empty() {
                        let line = place.start..line_end(text, place.start);
                        outline.plain_items.push((line, outline.last_heading()));
                    }
                    items.push(own.or(around));
                }
                Event::End(TagEnd::Item) => drop(items.pop()),
                Event::Start(Tag::Heading { level, .. }) if items.is_empty() => {
                    outline.add_heading(text, level, place);
                }
                Event::Rule if items.is_empty() => outline.rules.push(place.start),
                Event::Text(_) | Event::Html(_) if around.is_none() => {
                    outline.add_strays(text, place)
                }
                _ => {}
            }
        }
        outline
    }

    /// Takes in the lines at `place` that are checkboxes to their author, and not to Markdown: those
    /// right below `<details>`, or indented too far.
    fn add_strays(&mut self, text: &str, place: Range<usize>) {
        let mut start = place.start;
        for line in text[place].split_inclusive('\n') {
            let first = start + line.len() - line.trim_start_matches([' ', '\t']).len();
            if text[line_start(text, first)..first].trim().is_empty() {
                self.add_checkbox(text, first..line_end(text, first), None);
            }
            start += line.len();
        }
    }

    /// Where the first line is that looks like an open checkbox, and is not read as one.
    pub fn lost_checkbox(&self, text: &str) -> Option<usize> {
        let is_lost = |line: &regex::Match| {
            let last = self
                .boxes
                .partition_point(|it| it.place.start <= line.start())
                .checked_sub(1);
            let mut around = std::iter::successors(last, |index| self.boxes[*index].parent);
            let is_indented = line.as_str().starts_with([' ', '\t']);
            let is_read = around.any(|index| {
                let place = &self.boxes[index].place;
                place.start == line.start() || is_indented && place.contains(&line.start())
            });
            !is_read && !self.is_quoted(line)
        };
        let mut lines =
            regex!(r"(?m)^[ \t]*[-*+][ \t\u{a0}]*\[[ \u{a0}]*\][ \u{a0}]*[\w`]").find_iter(text);
        lines.find(is_lost).map(|line| line.start())
    }

    /// Where the first line is that looks like a heading, and is spoilt by something that does not show.
    pub fn spoilt_heading(&self, text: &str) -> Option<usize> {
        let spoilt = regex!(r"(?m)^ {0,3}(?:#{1,6}\u{a0}|#{1,6} .*\x1b|(?:\x1b\[[0-9;]*m)+#)");
        let mut lines = spoilt.find_iter(text);
        lines
            .find(|line| !self.is_quoted(line))
            .map(|line| line.start())
    }

    fn is_quoted(&self, found: &regex::Match) -> bool {
        self.quoted
            .iter()
            .any(|quoted| quoted.contains(&(found.end() - 1)))
    }

    fn last_heading(&self) -> Option<usize> {
        self.headings.len().checked_sub(1)
    }

    fn add_heading(&mut self, text: &str, level: HeadingLevel, place: Range<usize>) {
        let level = level as usize;
        let start = line_start(text, place.start);
        let mut parent = self.last_heading();
        while let Some(index) = parent.filter(|index| self.headings[*index].level >= level) {
            self.headings[index].section_end = start;
            parent = self.headings[index].parent;
        }
        let line = &text[place.start..line_end(text, place.start)];
        let words = regex!(r"^(?:#{1,6}(?:\s+|$))?(.*?)(?:\s+#+)?\s*$").captures(line);
        let words = words
            .and_then(|found| found.get(1))
            .map_or(0..0, |it| it.range());
        self.headings.push(Heading {
            level,
            words: place.start + words.start..place.start + words.end,
            place: start..place.end,
            section_end: text.len(),
            parent,
        });
    }

    /// Returns its index, if the list item at `place` has one.
    fn add_checkbox(
        &mut self,
        text: &str,
        place: Range<usize>,
        parent: Option<usize>,
    ) -> Option<usize> {
        let start = place.start;
        let line = &text[start..line_end(text, start)];
        let shape =
            regex!(r"^(?:[-*+]|\d+[.)])[ \t]+\[([ xX~/>!?-])\](\\?\*)?[ \t\u{a0}]+(\S.*?)\s*$");
        let found = shape.captures(line)?;
        let words = found.get(3)?.range();
        let is_starred = found.get(2).is_some();
        self.boxes.push(Checkbox {
            place: line_start(text, start)..place.end,
            mark: start + found.get(1)?.start(),
            words: start + words.start..start + words.end,
            is_ticked: found[1].eq_ignore_ascii_case("x"),
            is_optional: is_starred || parent.is_some_and(|it| self.boxes[it].is_optional),
            parent,
            heading: self.last_heading(),
        });
        Some(self.boxes.len() - 1)
    }

    /// The indexes of `heading` and of those that it is below, the innermost first.
    pub fn trail(&self, heading: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(heading, |index| self.headings[*index].parent)
    }

    /// Whether the heading at `index` names the whole document.
    pub fn is_title(&self, index: usize) -> bool {
        let heading = &self.headings[index];
        let is_alone = self
            .headings
            .last()
            .is_some_and(|last| last.place.start < heading.section_end);
        index == 0 && heading.level == 1 && is_alone
    }

    /// The checkboxes that start within `place`.
    pub fn boxes_in(&self, place: &Range<usize>) -> &[Checkbox] {
        let before = |offset: usize| self.boxes.partition_point(|it| it.mark < offset);
        &self.boxes[before(place.start)..before(place.end)]
    }
}
