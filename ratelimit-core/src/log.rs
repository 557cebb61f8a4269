//! Warnings and errors. They go to `tracing`, or to standard error if it has no subscriber.
//!
//! The macros take what `tracing`'s do: fields, as `name` or `name = value`, and then the message.

use std::fmt::{self, Debug};
use std::io::Write;

use tracing::Level;
use tracing::subscriber::NoSubscriber;

macro_rules! warning {
    ($($event:tt)+) => { $crate::log::event!(WARN, $($event)+) };
}

macro_rules! error {
    ($($event:tt)+) => { $crate::log::event!(ERROR, $($event)+) };
}

macro_rules! event {
    ($level:ident, $($field:ident $(= $value:expr)?,)* $text:literal $($arguments:tt)*) => {{
        $($(let $field = $value;)?)*
        // Without a subscriber, `tracing` may still pass the event to the `log` crate.
        tracing::event!(tracing::Level::$level, $($field,)* $text $($arguments)*);
        $crate::log::print_if_unheard(
            tracing::Level::$level,
            format_args!($text $($arguments)*),
            &[$((stringify!($field), &$field)),*],
        );
    }};
}

pub(crate) use {error, event, warning};

/// A subscriber that filters an event out has heard it, so a filter is the way to silence one.
#[cold]
pub(crate) fn print_if_unheard(
    level: Level,
    message: fmt::Arguments<'_>,
    fields: &[(&str, &dyn Debug)],
) {
    if tracing::dispatcher::get_default(tracing::Dispatch::is::<NoSubscriber>) {
        // `eprintln!` would panic if standard error is closed.
        _ = std::io::stderr().write_all(line(level, message, fields).as_bytes());
    }
}

/// Control characters are escaped, since a message can quote a file or a server.
fn line(level: Level, message: fmt::Arguments<'_>, fields: &[(&str, &dyn Debug)]) -> String {
    let mut text = format!("{level} ratelimit_core: {message}");
    text.extend(fields.iter().map(|(name, value)| format!(" {name}={value:?}")));
    let mut line = String::new();
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_debug());
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_whatever_it_quotes() {
        assert_eq!(
            line(Level::WARN, format_args!("a\n\x1b[2J"), &[("node", &"b\n"), ("count", &2)]),
            "WARN ratelimit_core: a\\n\\u{1b}[2J node=\"b\\n\" count=2\n"
        );
    }
}
