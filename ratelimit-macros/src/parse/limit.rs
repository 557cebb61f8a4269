//! Reads the right-hand side of a limit: a number, or one of the algorithms.

use syn::parse::ParseStream;
use syn::{Error, Expr, Ident, LitStr, Result, Token, parenthesized, parse_quote, token};

use super::{duration, equals, nearest, set, string};
use crate::grammar::{Counts, Kind};
use crate::model::{Field, Limit, bare};

pub(super) fn parse(input: ParseStream, key: Ident, fields: Vec<String>) -> Result<Limit> {
    let kind = kind(input)?;
    let mut limit = Limit {
        key,
        fields,
        kind: kind.unwrap_or(Kind::Sliding),
        member: None,
        number: parse_quote!(1),
        window: None,
        burst: None,
        cost: None,
        name: None,
        zone: None,
        anchor: None,
        soft: None,
        steps: Vec::new(),
    };
    let Some(kind) = kind else {
        limit.number = input.parse()?;
        return Ok(limit);
    };
    let name: Ident = input.parse()?;
    let arguments;
    parenthesized!(arguments in input);
    let misshapen =
        || Error::new(name.span(), format!("`{name}` is written as in `{}`", kind.example()));
    let comma = || arguments.parse::<Token![,]>().map_err(|_| misshapen());
    let separator = || if arguments.is_empty() { Ok(()) } else { comma().map(drop) };

    if kind.has_steps() {
        while arguments.peek(LitStr) {
            limit.steps.push(duration(&arguments)?);
            separator()?;
        }
    } else {
        if kind.counts() == Counts::Values {
            limit.member = Some(arguments.parse::<Field>()?.name);
            comma()?;
        }
        if arguments.is_empty() || arguments.peek(LitStr) {
            return Err(misshapen());
        }
        limit.number = arguments.parse()?;
        if kind.has_window() {
            comma()?;
            let text = string(&arguments, if kind.has_periods() { "\"month\"" } else { "\"5m\"" })?;
            let window = kind.parse_window(&text.value());
            limit.window = Some(window.map_err(|message| Error::new(text.span(), message))?);
        }
        separator()?;
    }
    while !arguments.is_empty() {
        let key = arguments.parse().map_err(|_| misshapen())?;
        named_argument(&arguments, &key, &mut limit)?;
        separator()?;
    }
    Ok(limit)
}

/// The algorithm that `input` starts with. Any other call computes a plain number.
fn kind(input: ParseStream) -> Result<Option<Kind>> {
    if !(input.peek(Ident) && input.peek2(token::Paren)) {
        return Ok(None);
    }
    let name: Ident = input.fork().parse()?;
    if let Some(kind) = Kind::ALL.iter().find(|kind| name == kind.name()) {
        return Ok(Some(*kind));
    }
    let arguments: Vec<Expr> = match input.fork().parse() {
        Ok(Expr::Call(call)) => call.args.into_iter().collect(),
        _ => Vec::new(),
    };
    let names: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
    // A near miss may be the user's own function, unless it is also given a window.
    if let Some(meant) = nearest(&name.to_string(), &names)
        && let Some(kind) = Kind::ALL.iter().find(|kind| kind.name() == meant)
        && arguments.iter().skip(1).filter_map(text).any(|text| kind.parse_window(&text).is_ok())
    {
        let message = format!("unknown algorithm `{name}`: did you mean `{meant}`?");
        return Err(Error::new(name.span(), message));
    }
    Ok(None)
}

fn text(argument: &Expr) -> Option<String> {
    match bare(argument) {
        Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}

fn named_argument(input: ParseStream, key: &Ident, limit: &mut Limit) -> Result<()> {
    let (option, example) = match key.to_string().as_str() {
        "name" => {
            let name = string(equals(input, key, "\"tokens\"")?, "\"tokens\"")?;
            return set(&mut limit.name, key, name);
        }
        "soft" if !input.peek(Token![=]) => return set(&mut limit.soft, key, parse_quote!(true)),
        "soft" => (&mut limit.soft, "plan.allows_overage"),
        "metered" => {
            let message = "`metered` is for a whole policy: move it out of the limit";
            return Err(Error::new(key.span(), message));
        }
        "burst" => (&mut limit.burst, "20"),
        "cost" => (&mut limit.cost, "20"),
        "zone" => (&mut limit.zone, "\"Europe/Berlin\""),
        "anchor" => (&mut limit.anchor, "org.since"),
        _ => {
            let message = "unknown argument: a limit takes `name`, `cost` and `soft`, a bucket also \
                           `burst`, and a calendar also `zone` and `anchor`";
            return Err(Error::new(key.span(), message));
        }
    };
    set(option, key, equals(input, key, example)?.parse()?)
}
