//! Cuts a large overrides file between its entries, into pieces that are each a TOML document.
//!
//! A parsed document takes thirty times the memory of its text, so only one piece is parsed at a time.

use std::borrow::Cow;

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// A piece ends at the first entry that starts after this many bytes.
const PIECE_BYTES: usize = 16 << 10;

pub(super) struct Piece<'a> {
    /// It has the same lines as its part of the file.
    pub(super) text: Cow<'a, str>,
    /// Whether it starts in the middle of `override = [..]`, and so opens that list again.
    pub(super) continues_list: bool,
}

#[derive(Clone, Copy)]
struct Cut {
    at: usize,
    is_in_list: bool,
}

pub(super) fn split(text: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut start = Cut { at: 0, is_in_list: false };
    cuts(text).into_iter().chain([Cut { at: text.len(), is_in_list: false }]).map(move |end| {
        let (part, continues_list) = (&text[start.at..end.at], start.is_in_list);
        start = end;
        let open = if continues_list { "override = [" } else { "" };
        let close = if end.is_in_list { "]" } else { "" };
        let is_whole = open.is_empty() && close.is_empty();
        let text = if is_whole { part.into() } else { [open, part, close].concat().into() };
        Piece { text, continues_list }
    })
}

/// Finds where to cut: before `[[override]]` or `[[exempt]]`, or after a comma of `override = [..]`.
fn cuts(text: &str) -> Vec<Cut> {
    let mut cuts = Vec::<Cut>::new();
    let cut = |cuts: &mut Vec<Cut>, at: usize, is_in_list| {
        if at - cuts.last().map_or(0, |last| last.at) >= PIECE_BYTES {
            cuts.push(Cut { at, is_in_list });
        }
    };
    // A statement is a header or a key with its value. Its head is its first few tokens.
    let (mut head, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    let (mut has_sections, mut cuts_before_override) = (false, 0);
    for token in Source::new(text).lex() {
        let span = token.span();
        match token.kind() {
            TokenKind::Whitespace | TokenKind::Comment => continue,
            TokenKind::Newline | TokenKind::Eof if depth == 0 => {
                match head[..] {
                    ["[", "[", name @ ("override" | "exempt"), "]", "]"] => {
                        cut(&mut cuts, start, false);
                        if name == "override" {
                            cuts_before_override = cuts.len();
                        }
                    }
                    // `[override.limits]` belongs to the last override, even after an exemption.
                    ["[", ..] => cuts.truncate(cuts_before_override),
                    _ => {}
                }
                has_sections |= head.first() == Some(&"[");
                head.clear();
                start = span.end();
                continue;
            }
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1);
            }
            TokenKind::Comma
                if depth == 1 && !has_sections && head.starts_with(&["override", "=", "["]) =>
            {
                cut(&mut cuts, span.end(), true);
                cuts_before_override = cuts.len();
            }
            _ => {}
        }
        if head.len() < 6 {
            head.push(text[span.start()..span.end()].trim_matches(['"', '\'']));
        }
    }
    cuts
}
