//! Takes a field's value, or a cost, out of a row.

use memchr::{memchr, memmem, memrchr};
use ratelimit_core::admin::MAX_NUMBER;

use super::row::Row;
use super::words::quote;

/// Where a field's value comes from: the first of these columns that has one.
#[derive(Clone, PartialEq)]
pub(super) struct Source {
    pub(super) name: String,
    pub(super) columns: Vec<(usize, Piece)>,
}

/// Which piece of a column is the value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Piece {
    Whole,
    Address,
    MethodOfRequest,
    PathOfRequest,
    PathOfTarget,
}

impl Source {
    pub(super) fn get<'a>(&self, row: &'a Row) -> Option<&'a [u8]> {
        self.piece(row).map(|(_, value)| value)
    }

    /// Returns the column that has it, and all of that column.
    pub(super) fn find<'a>(&self, row: &'a Row) -> Option<(usize, &'a [u8])> {
        self.columns.iter().find_map(|(column, _)| Some((*column, row.get(*column)?)))
    }

    pub(super) fn piece<'a>(&self, row: &'a Row) -> Option<(Piece, &'a [u8])> {
        self.columns.iter().find_map(|(column, piece)| {
            let whole = row.get(*column)?;
            let value = match piece {
                Piece::Whole | Piece::Address => whole,
                // What a port scanner sends has no method or path, and is a request all the same.
                Piece::MethodOfRequest => &whole[..memchr(b' ', whole)?],
                Piece::PathOfRequest => {
                    let target = whole[memchr(b' ', whole)?..].trim_ascii_start();
                    let end = memrchr(b' ', target)
                        .filter(|space| target[*space..].starts_with(b" HTTP/"));
                    path(&target[..end.unwrap_or(target.len())])
                }
                Piece::PathOfTarget => path(whole),
            };
            (!value.is_empty()).then_some((*piece, value))
        })
    }

    /// Returns its value as a cost, which `may_be_negative` in a refund.
    pub(super) fn cost(&self, row: &Row, may_be_negative: bool) -> Result<i64, String> {
        let Some(text) = self.get(row) else {
            // A log writes `-` for no bytes, and an event leaves out what it does not change.
            let is_none =
                may_be_negative || self.columns.iter().any(|(column, _)| row.is_dash(*column));
            return if is_none {
                Ok(0)
            } else {
                Err(format!("it has no `{}` for its cost", self.name))
            };
        };
        let cost = str::from_utf8(text).ok().and_then(|text| {
            if text.contains(['e', 'E']) {
                return text.parse::<f64>().ok()?.to_string().parse().ok();
            }
            // Exports write 12 as 12.0 or 12.00, but 12.000 may be twelve thousand.
            let whole = [".0", ".00"].iter().find_map(|zeros| text.strip_suffix(zeros));
            whole.unwrap_or(text).parse::<i64>().ok()
        });
        cost.filter(|cost| cost.unsigned_abs() <= MAX_NUMBER && (may_be_negative || *cost >= 0))
            .ok_or_else(|| {
                format!(
                    "its `{}` is {}, and a cost is from 0 to {MAX_NUMBER}, in digits alone",
                    self.name,
                    quote(text)
                )
            })
    }
}

/// Returns a request's target without its query, and without the scheme and host that it may start with.
fn path(target: &[u8]) -> &[u8] {
    let target = &target[..memchr(b'?', target).unwrap_or(target.len())];
    let Some(scheme) = (!target.starts_with(b"/")).then(|| memmem::find(target, b"://")).flatten()
    else {
        return target;
    };
    memchr(b'/', &target[scheme + 3..]).map_or(b"/", |slash| &target[scheme + 3 + slash..])
}
