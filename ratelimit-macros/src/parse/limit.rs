//! Reads the right-hand side of a limit: a number, or one of the algorithms.

use syn::parse::ParseStream;
use syn::{Error, Expr, Ident, LitStr, Result, Token, parenthesized, token};

use super::{duration, equals, nearest, set};
use crate::model::{Algorithm, Field, Limit};

const FORMS: [(&str, &str); 5] = [
    ("sliding", "sliding(100, \"1h\")"),
    ("fixed", "fixed(100, \"1h\")"),
    ("bucket", "bucket(10, \"1m\", burst = 20)"),
    ("concurrent", "concurrent(2)"),
    ("distinct", "distinct(project, 5, \"1h\")"),
];

pub(super) fn parse(input: ParseStream, key: Ident, fields: Vec<String>) -> Result<Limit> {
    let limit = |algorithm, number| Limit {
        key,
        fields,
        algorithm,
        number,
        window: None,
        burst: None,
        cost: None,
    };
    let Some((form, example)) = form(input)? else {
        return Ok(limit(Algorithm::Sliding, input.parse()?));
    };
    let name: Ident = input.parse()?;
    let arguments;
    parenthesized!(arguments in input);
    let misshapen = || Error::new(name.span(), format!("`{form}` is written as in `{example}`"));
    let comma = || arguments.parse::<Token![,]>().map_err(|_| misshapen());

    let algorithm = match form {
        "sliding" => Algorithm::Sliding,
        "fixed" => Algorithm::Fixed,
        "bucket" => Algorithm::Bucket,
        "concurrent" => Algorithm::Concurrent,
        _ => {
            let member: Field = arguments.parse()?;
            comma()?;
            Algorithm::Distinct(member.name)
        }
    };
    if arguments.is_empty() || arguments.peek(LitStr) {
        return Err(misshapen());
    }
    let mut limit = limit(algorithm, arguments.parse()?);
    if limit.algorithm != Algorithm::Concurrent {
        comma()?;
        limit.window = Some(duration(&arguments)?);
    }
    while !arguments.is_empty() {
        comma()?;
        if !arguments.is_empty() {
            let key = arguments.parse().map_err(|_| misshapen())?;
            named_argument(&arguments, &key, &mut limit)?;
        }
    }
    Ok(limit)
}

/// The algorithm that `input` starts with. Any other call computes a plain number.
fn form(input: ParseStream) -> Result<Option<(&'static str, &'static str)>> {
    if !(input.peek(Ident) && input.peek2(token::Paren)) {
        return Ok(None);
    }
    let name: Ident = input.fork().parse()?;
    if let Some(form) = FORMS.into_iter().find(|(form, _)| name == form) {
        return Ok(Some(form));
    }
    // A near miss may be the user's own function, unless it is also given a window.
    if let Some(meant) = nearest(&name.to_string(), &FORMS.map(|(form, _)| form))
        && let Ok(Expr::Call(call)) = input.fork().parse()
        && call.args.iter().skip(1).any(is_duration)
    {
        let message = format!("unknown algorithm `{name}`: did you mean `{meant}`?");
        return Err(Error::new(name.span(), message));
    }
    Ok(None)
}

fn is_duration(argument: &Expr) -> bool {
    matches!(argument, Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. })
        if crate::grammar::parse_millis(&text.value()).is_ok())
}

fn named_argument(input: ParseStream, key: &Ident, limit: &mut Limit) -> Result<()> {
    let refuse = |message: &str| Err(Error::new(key.span(), message));
    let slot = match key.to_string().as_str() {
        "burst" if limit.algorithm == Algorithm::Bucket => &mut limit.burst,
        "burst" => return refuse("only a bucket has a burst: use `bucket(..)`, or remove it"),
        "cost" if limit.algorithm.has_members() => {
            return refuse("`concurrent` and `distinct` count each call once: remove `cost`");
        }
        "cost" => &mut limit.cost,
        _ => return refuse("unknown argument: a limit takes `cost`, and a bucket also `burst`"),
    };
    set(slot, key, equals(input, key, "20")?.parse()?)
}
