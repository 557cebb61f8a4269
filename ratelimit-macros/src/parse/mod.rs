//! Reads the options, and rejects whatever is wrong with one option on its own.

mod limit;

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, LitStr, Result, Token, parenthesized, token};

use crate::grammar;
use crate::model::{Field, Keyed, Options};

const OPTIONS: [&str; 24] = [
    "window",
    "per_project",
    "per_namespace",
    "per_user",
    "per_client_id",
    "per_ip",
    "per",
    "global",
    "name",
    "policy",
    "context",
    "cost",
    "settle",
    "count",
    "permit",
    "on_refusal",
    "wait",
    "shadow",
    "internal",
    "prefetch",
    "metered",
    "on_store_failure",
    "partition_by",
    "crate",
];

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            options.parse_one(input)?;
            if !input.is_empty() && input.parse::<Token![,]>().is_err() {
                return Err(input.error("expected `,` between options"));
            }
        }
        Ok(options)
    }
}

impl Options {
    fn parse_one(&mut self, input: ParseStream) -> Result<()> {
        let key = input.call(Ident::parse_any).map_err(|error| {
            Error::new(error.span(), "expected an option, as in `per_user = 5`")
        })?;
        let value = |example| equals(input, &key, example);
        let fields = match key.to_string().as_str() {
            "window" => return set(&mut self.window, &key, window(value("\"5m\"")?)?),
            "name" => return set(&mut self.name, &key, name(value("\"export\"")?)?),
            "policy" => return set(&mut self.policy, &key, value("LOGIN")?.parse()?),
            "context" => return set(&mut self.context, &key, context(input, &key)?),
            "cost" => return set(&mut self.cost, &key, value("rows.len()")?.parse()?),
            "settle" => return set(&mut self.settle, &key, value("|result| ..")?.parse()?),
            "wait" => return set(&mut self.wait, &key, duration(value("\"2s\"")?)?),
            "partition_by" => return set(&mut self.partition_by, &key, value("org")?.parse()?),
            "crate" => {
                let path = string(value("\"path\"")?, "\"my_crate::ratelimit\"")?;
                return set(&mut self.krate, &key, path.parse()?);
            }
            "count" => {
                let choice = choice(value("\"errors\"")?, &["errors", "successes"])?;
                return set(&mut self.count, &key, choice);
            }
            "on_store_failure" => {
                let choice = choice(value("\"deny\"")?, &["local", "allow", "deny"])?;
                return set(&mut self.on_store_failure, &key, choice);
            }
            "permit" => return set(&mut self.permit, &key, variable(value("permit")?)?),
            "on_refusal" => return set(&mut self.on_refusal, &key, value("|error| ..")?.parse()?),
            "shadow" | "internal" | "prefetch" | "metered" if input.peek(Token![=]) => {
                let message = format!("`{key}` takes no value: write it alone, or leave it out");
                return Err(input.error(message));
            }
            "prefetch" => return set(&mut self.prefetch, &key, ()),
            "metered" => return set(&mut self.metered, &key, ()),
            "internal" => return set(&mut self.internal, &key, ()),
            "shadow" => return set(&mut self.shadow, &key, ()),
            "global" => Vec::new(),
            "per" => fields(input, &key)?,
            known if OPTIONS.contains(&known) => vec![known["per_".len()..].to_owned()],
            _ => return Err(unknown(&key)),
        };
        self.limits.push(limit::parse(value("10")?, key.clone(), fields)?);
        Ok(())
    }
}

impl Parse for Field {
    fn parse(input: ParseStream) -> Result<Self> {
        let ident = input.call(Ident::parse_any).map_err(|error| {
            Error::new(error.span(), "expected a field's name without quotes, such as `org`")
        })?;
        let (name, span) = (ident.unraw().to_string(), ident.span());
        grammar::check_field(&name).map_err(|message| Error::new(span, message))?;
        Ok(Self { name, span })
    }
}

fn set<T>(option: &mut Option<Keyed<T>>, key: &Ident, value: T) -> Result<()> {
    match option.replace(Keyed { key: key.clone(), value }) {
        None => Ok(()),
        Some(_) => Err(Error::new(key.span(), format!("`{key}` is given twice: remove one"))),
    }
}

/// Steps over the `=` after `key`.
fn equals<'a>(input: ParseStream<'a>, key: &Ident, example: &str) -> Result<ParseStream<'a>> {
    if input.parse::<Token![=]>().is_ok() && !input.is_empty() && !input.peek(Token![,]) {
        return Ok(input);
    }
    let key_as_written = if key == "per" { "per(org)".into() } else { key.to_string() };
    let message = format!("`{key}` needs a value, as in `{key_as_written} = {example}`");
    Err(Error::new(key.span(), message))
}

fn string(input: ParseStream, example: &str) -> Result<LitStr> {
    let span = input.span();
    input
        .parse()
        .map_err(|_| Error::new(span, format!("expected a string literal, such as {example}")))
}

fn duration(input: ParseStream) -> Result<u64> {
    let text = string(input, "\"5m\"")?;
    grammar::parse_millis(&text.value()).map_err(|message| Error::new(text.span(), message))
}

/// Reads the window of the limits that are given as plain numbers, which slide.
fn window(input: ParseStream) -> Result<u64> {
    let text = string(input, "\"5m\"")?;
    let window = grammar::Kind::Sliding.parse_window(&text.value());
    window.map_err(|message| Error::new(text.span(), message))
}

fn name(input: ParseStream) -> Result<LitStr> {
    let name = string(input, "\"export\"")?;
    grammar::check_name(&name.value()).map_err(|message| Error::new(name.span(), message))?;
    Ok(name)
}

fn variable(input: ParseStream) -> Result<Ident> {
    let span = input.span();
    let name = input.parse().ok().filter(|_| input.is_empty() || input.peek(Token![,]));
    name.ok_or_else(|| Error::new(span, "expected a name for a new variable, such as `permit`"))
}

/// Reads one of `choices`, as the name of the enum variant that stands for it.
fn choice(input: ParseStream, choices: &[&str]) -> Result<Ident> {
    let quoted: Vec<_> = choices.iter().map(|choice| format!("{choice:?}")).collect();
    let text = string(input, &quoted[0])?;
    let mut chosen = text.value();
    if !choices.contains(&chosen.as_str()) {
        return Err(Error::new(text.span(), format!("expected one of {}", quoted.join(", "))));
    }
    chosen[..1].make_ascii_uppercase();
    Ok(Ident::new(&chosen, text.span()))
}

/// Reads a parenthesised list that is not empty and names no field twice.
fn field_list<T>(
    input: ParseStream,
    key: &Ident,
    example: &str,
    item: fn(ParseStream) -> Result<(Field, T)>,
) -> Result<Vec<(Field, T)>> {
    let empty = || Error::new(key.span(), format!("`{key}` needs fields, as in `{example}`"));
    if !input.peek(token::Paren) {
        return Err(empty());
    }
    let list;
    parenthesized!(list in input);
    let items: Vec<_> = list.parse_terminated(item, Token![,])?.into_iter().collect();
    for (index, (field, _)) in items.iter().enumerate() {
        if items[..index].iter().any(|(earlier, _)| earlier.name == field.name) {
            let message = format!("`{}` is named twice: remove one", field.name);
            return Err(Error::new(field.span, message));
        }
    }
    if items.is_empty() { Err(empty()) } else { Ok(items) }
}

fn fields(input: ParseStream, key: &Ident) -> Result<Vec<String>> {
    let fields = field_list(input, key, "per(org) = 10", |input| Ok((input.parse()?, ())))?;
    let mut names: Vec<_> = fields.into_iter().map(|(field, ())| field.name).collect();
    names.sort();
    Ok(names)
}

fn context(input: ParseStream, key: &Ident) -> Result<Vec<(Field, Expr)>> {
    field_list(input, key, "context(project = id)", |input| {
        let field: Field = input.parse()?;
        if input.parse::<Token![=]>().is_err() {
            let message = format!("`{0}` needs a value, as in `{0} = id`", field.name);
            return Err(Error::new(field.span, message));
        }
        Ok((field, input.parse()?))
    })
}

fn unknown(key: &Ident) -> Error {
    let written = key.to_string();
    let remedy = if let Some(meant) = nearest(&written, &OPTIONS) {
        format!("did you mean `{meant}`?")
    } else if written == "per_client" {
        "did you mean `per_client_id`?".into()
    } else if let Some(field) = written.strip_prefix("per_") {
        format!("for a field of your own, write `per({field})`")
    } else if written == "burst" {
        "it belongs inside a bucket, as in `bucket(10, \"1m\", burst = 20)`".into()
    } else if written == "zone" || written == "anchor" {
        format!("it belongs inside a calendar, as in `calendar(100, \"month\", {written} = ..)`")
    } else if written == "soft" {
        "it belongs inside a limit, as in `sliding(100, \"1h\", soft)`".into()
    } else if written == "ban" {
        "it is a kind of limit, as in `per_ip = ban(\"5m\", \"1h\")`".into()
    } else {
        format!("the options are {}", OPTIONS.join(", "))
    };
    Error::new(key.span(), format!("unknown option `{key}`: {remedy}"))
}

/// The word that `written` is a slip for, if any.
pub(crate) fn nearest<'a>(written: &str, words: &[&'a str]) -> Option<&'a str> {
    let distance = |word: &&str| strsim::damerau_levenshtein(written, word);
    words.iter().copied().min_by_key(distance).filter(|word| distance(word) <= word.len() / 4)
}
