//! Joins the script from its files, with the constants that they share with the Rust code.

use std::fmt::Write;
use std::sync::LazyLock;

use crate::algorithm::{Column, MAX_USED, Stored};
use crate::grammar::Kind;
use crate::store::redis::client::Lua;
use crate::store::redis::format::{HEADER, HORIZON, lua_format, size};
use crate::time::{FOREVER, MILLISECOND, Micros};

pub(super) static SCRIPT: LazyLock<Lua> = LazyLock::new(|| Lua::new(source()));

/// Clocks that differ by no more than this are taken to agree.
pub(super) const AGREEMENT: Micros = 5 * MILLISECOND;
/// A number of 53 bits, which a probe has the script store and read.
pub(super) const WIDE: u64 = 0x1f_edcb_a987_6543;

/// The word for each operation. The checks come first.
pub(super) enum Code {
    BriefCheck,
    Check,
    Peek,
    Reset,
    Impose,
    Renew,
    Settle,
    Probe,
    Restore,
    MarkedCheck,
    Recall,
    SettleIf,
}

/// How the answer to a settlement starts.
pub(super) enum Status {
    Applied,
    Repeated,
    Early,
    Found,
}

fn source() -> String {
    let header = lua_format(HEADER);
    let mut algorithms = String::new();
    for kind in Kind::ALL {
        let Stored { letter, record, lua, .. } = Stored::of(*kind);
        let sizes: Vec<_> = record.iter().copied().map(size).collect();
        let record = lua_format(&sizes);
        let own = [
            ("LETTER", letter.to_string()),
            ("RECORD", format!("'>{record}'")),
            ("RECORD_SIZE", sizes.iter().sum::<usize>().to_string()),
            ("FIRST", format!("'>{header}{record}'")),
            ("VALUE", format!("'>{header}c0{record}'")),
        ];
        _ = write!(algorithms, "if wanted == {letter} then\n{}end\n", with_values(lua, &own));
    }
    let lua = [include_str!("prelude.lua"), include_str!("batch.lua")]
        .concat()
        .replace("--[[narrow.lua]]", include_str!("narrow.lua"))
        .replace("--[[algorithms]]", &algorithms)
        .replace("--[[denying.lua]]", include_str!("denying.lua"))
        .replace("--[[settling.lua]]", include_str!("settling.lua"));
    let numbers = [
        ("BRIEF_CHECK", Code::BriefCheck as u64),
        ("CHECK", Code::Check as u64),
        ("PEEK", Code::Peek as u64),
        ("RESET", Code::Reset as u64),
        ("IMPOSE", Code::Impose as u64),
        ("RENEW", Code::Renew as u64),
        ("SETTLE", Code::Settle as u64),
        ("PROBE", Code::Probe as u64),
        ("RESTORE", Code::Restore as u64),
        ("MARKED_CHECK", Code::MarkedCheck as u64),
        ("RECALL", Code::Recall as u64),
        ("SETTLE_IF", Code::SettleIf as u64),
        ("FOUND", Status::Found as u64),
        ("FOREVER", FOREVER),
        ("MAX_USED", MAX_USED),
        ("APPLIED", Status::Applied as u64),
        ("REPEATED", Status::Repeated as u64),
        ("EARLY", Status::Early as u64),
        ("CONCURRENT", Stored::of(Kind::Concurrent).letter.into()),
        ("HEADER_SIZE", HEADER.iter().sum::<usize>() as u64),
        ("HORIZON_AHEAD", HORIZON),
        ("WIDE", WIDE),
        ("AGREEMENT", AGREEMENT),
    ];
    let formats = [
        ("HEADER", format!("'>{header}'")),
        ("GENERATION", format!("'>x{}'", lua_format(&HEADER[1..2]))),
        ("TIME_COLUMN", format!("'>{}'", lua_format(&[size(Column::Time)]))),
    ];
    with_values(
        &with_values(&lua, &numbers.map(|(name, number)| (name, number.to_string()))),
        &formats,
    )
}

/// Puts each constant's value in place of its name, which costs Redis less than a variable, and drops comments.
fn with_values(lua: &str, constants: &[(&str, String)]) -> String {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut text = String::new();
    for line in lua.lines().map(str::trim).filter(|line| !line.starts_with("-- ")) {
        for piece in line.split_inclusive(|c| !is_in_name(c)) {
            let (name, rest) = piece.split_at(piece.trim_end_matches(|c| !is_in_name(c)).len());
            let value =
                constants.iter().find(|(known, _)| *known == name).map(|(_, value)| &**value);
            text.extend([value.unwrap_or(name), rest]);
        }
        text.push('\n');
    }
    text
}
