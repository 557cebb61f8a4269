//! The tokens file. No message quotes any of it.

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::reloading::Flaw;

/// Only digests are kept, so a comparison shows neither a token's length nor how much of it was right.
pub(crate) struct Tokens(Vec<([u8; 32], Right)>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Right {
    Call,
    /// It may also reset and restore.
    Admin,
}

impl Tokens {
    /// A file that replaces an `old` one may have no token, so that the last can be revoked.
    pub(crate) fn read(text: &str, old: Option<&Self>) -> Result<Self, Flaw> {
        let mut tokens = Vec::new();
        for (line, text) in (1..).zip(text.lines()) {
            let flaw = |problem: &str| Err(Flaw { line: Some(line), problem: problem.into() });
            let words: Vec<_> =
                text.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
            let (token, right) = match words[..] {
                [] => continue,
                [token] => (token, Right::Call),
                [token, word] if word.eq_ignore_ascii_case("admin") => (token, Right::Admin),
                _ => {
                    return flaw(
                        "it has more than a token: write one token, and after it `admin` or nothing",
                    );
                }
            };
            if token.eq_ignore_ascii_case("admin") {
                return flaw("`admin` stands where the token should: write the token before it");
            }
            if !token.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"',;".contains(&byte)) {
                return flaw(
                    "a token is ASCII with no quotes, commas or semicolons: make one with `openssl rand -hex 32`",
                );
            }
            tokens.push((Sha256::digest(token).into(), right));
        }
        if tokens.is_empty() && old.is_none() {
            return Err(Flaw {
                line: None,
                problem: "it has no token: make one with `openssl rand -hex 32`".into(),
            });
        }
        Ok(Self(tokens))
    }

    /// It takes the same time whichever token matches, or if none does.
    pub(crate) fn right(&self, token: &[u8]) -> Option<Right> {
        let (digest, mut is_known, mut is_admin) =
            (Sha256::digest(token), Choice::from(0), Choice::from(0));
        for (known, right) in &self.0 {
            let is_same = known.ct_eq(&digest);
            is_known |= is_same;
            is_admin |= is_same & Choice::from(u8::from(*right == Right::Admin));
        }
        bool::from(is_known).then_some(if is_admin.into() { Right::Admin } else { Right::Call })
    }
}

/// Returns a header's value, trimmed and less any `Bearer`.
pub(crate) fn without_bearer(value: &[u8]) -> &[u8] {
    let value = value.trim_ascii();
    match value.split_at_checked("Bearer".len()) {
        Some((scheme, rest))
            if scheme.eq_ignore_ascii_case(b"Bearer")
                && rest.first().is_none_or(u8::is_ascii_whitespace) =>
        {
            rest.trim_ascii()
        }
        _ => value,
    }
}
