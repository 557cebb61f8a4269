//! Takes the annotated function apart, and puts it together again around a guarded body.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{
    AssocType, Attribute, Block, Error, Expr, ExprAsync, Result, ReturnType, Signature, Stmt, Type,
    Visibility, parse_quote,
};

/// What the expansion needs to know of the function.
pub(crate) struct Site {
    pub(crate) name: String,
    pub(crate) has_receiver: bool,
    inputs: Vec<Ident>,
    /// The `Result` it gives, with `_` for each `impl Trait`.
    pub(crate) output: Type,
}

impl Site {
    /// Whether `expr` has a word of the function's inputs in it, and so may use an argument.
    pub(crate) fn may_use_argument(&self, expr: &Expr) -> bool {
        words(expr.to_token_stream()).iter().any(|word| self.inputs.contains(word))
    }
}

pub(crate) struct Function {
    head: Head,
    body: Body,
    site: Site,
}

struct Head {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    signature: Signature,
}

enum Body {
    /// An `async fn`'s block, unparsed so that half-typed code still expands.
    Async(Group),
    /// A block that ends in an async block, pinned or not, as `#[async_trait]` writes it.
    ReturnsFuture(Block),
}

impl Function {
    pub(crate) fn parse(item: TokenStream) -> Result<Self> {
        let (head, rest) = split.parse2(item).map_err(|_| {
            let message = "`#[rate_limited]` goes on an `async fn`: for a block, use `for_context`";
            Error::new(Span::call_site(), message)
        })?;
        let signature = &head.signature;
        let Some(block) = braces(rest) else {
            let message = "there is no body to limit: put the attribute on each implementation";
            return Err(Error::new(signature.ident.span(), message));
        };
        let mut output = match &signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, output) => (**output).clone(),
        };
        let body = if signature.asyncness.is_some() {
            Body::Async(block)
        } else {
            let mut block = syn::parse2(block.into_token_stream())?;
            if returned_future(&mut block).is_none() {
                let message = "a rate-limited function must be async: write `async fn`";
                return Err(Error::new(signature.fn_token.span, message));
            }
            output = future_output(output);
            Body::ReturnsFuture(block)
        };
        check_output(&output, signature)?;
        InferImplTrait.visit_type_mut(&mut output);
        let site = Site {
            name: signature.ident.unraw().to_string(),
            has_receiver: signature.receiver().is_some(),
            inputs: words(signature.inputs.to_token_stream()),
            output,
        };
        Ok(Self { head, body, site })
    }

    /// Removes the `#[rate_limited]` attributes below this one, and gives their options.
    pub(crate) fn take_stacked(&mut self) -> Result<Vec<TokenStream>> {
        self.head
            .attributes
            .extract_if(.., |attribute| is_rate_limited(attribute))
            .map(|attribute| Ok(attribute.meta.require_list()?.tokens.clone()))
            .collect()
    }

    /// Writes the function with its body replaced by `guard`'s. Both bodies are blocks.
    pub(crate) fn guard(
        self,
        guard: impl FnOnce(&Site, TokenStream) -> TokenStream,
    ) -> TokenStream {
        let Self { head, body, site } = self;
        match body {
            Body::Async(block) => {
                let statements = block.stream();
                let guarded = guard(&site, quote!({ #statements }));
                // The user's own braces stay outermost, so that spans cover the whole function.
                let mut outer = braces(guarded).expect("a guarded body is a block");
                outer.set_span(block.span());
                quote!(#head #outer)
            }
            Body::ReturnsFuture(mut block) => {
                let future = returned_future(&mut block).expect("found when parsing");
                let statements = &mut future.block.stmts;
                let mut patterns: Vec<_> =
                    statements.extract_if(.., |s| binds_pattern(s)).collect();
                let guarded = guard(&site, quote!({ #(#statements)* }));
                patterns.push(Stmt::Expr(Expr::Verbatim(guarded), None));
                *statements = patterns;
                quote!(#head #block)
            }
        }
    }
}

/// The item without the attributes stacked on it, which would report the same error again.
pub(crate) fn without_limits(item: TokenStream) -> TokenStream {
    let Ok((mut head, rest)) = split.parse2(item.clone()) else { return item };
    head.attributes.retain(|attribute| !is_rate_limited(attribute));
    quote!(#head #rest)
}

impl ToTokens for Head {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attributes, visibility, signature } = self;
        tokens.extend(quote!(#(#attributes)* #visibility #signature));
    }
}

fn split(input: ParseStream) -> Result<(Head, TokenStream)> {
    let head = Head {
        attributes: input.call(Attribute::parse_outer)?,
        visibility: input.parse()?,
        signature: input.parse()?,
    };
    Ok((head, input.parse()?))
}

fn braces(tokens: TokenStream) -> Option<Group> {
    match tokens.into_iter().next()? {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => braces(group.stream()),
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        _ => None,
    }
}

fn words(tokens: TokenStream) -> Vec<Ident> {
    let words_of = |token| match token {
        TokenTree::Ident(word) => vec![word],
        TokenTree::Group(group) => words(group.stream()),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(words_of).collect()
}

fn is_rate_limited(attribute: &Attribute) -> bool {
    attribute.path().segments.last().is_some_and(|last| last.ident == "rate_limited")
}

fn returned_future(block: &mut Block) -> Option<&mut ExprAsync> {
    let Stmt::Expr(tail, None) = block.stmts.last_mut()? else { return None };
    let future = match tail {
        Expr::Call(call) => {
            let Expr::Path(function) = &*call.func else { return None };
            call.args
                .first_mut()
                .filter(|_| function.path.segments.last().is_some_and(|last| last.ident == "pin"))?
        }
        other => other,
    };
    if let Expr::Async(future) = future { Some(future) } else { None }
}

/// Whether this is how `#[async_trait]` takes a pattern argument apart: `let (a, b) = { ..; __arg1 };`.
/// Those run before the check, so that options can use the pattern's names.
fn binds_pattern(statement: &Stmt) -> bool {
    if let Stmt::Local(local) = statement
        && let Some(init) = &local.init
        && let Expr::Block(block) = &*init.expr
        && let Some(Stmt::Expr(Expr::Path(tail), None)) = block.block.stmts.last()
    {
        return tail.path.get_ident().is_some_and(|name| name.to_string().starts_with("__arg"));
    }
    false
}

/// The `T` of the first `Output = T` in a future's type, or `_` behind an alias.
fn future_output(mut future: Type) -> Type {
    struct Finder(Option<Type>);
    impl VisitMut for Finder {
        fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
            if binding.ident == "Output" {
                self.0.get_or_insert_with(|| binding.ty.clone());
            }
        }
    }
    let mut finder = Finder(None);
    finder.visit_type_mut(&mut future);
    finder.0.unwrap_or_else(|| parse_quote!(_))
}

/// Rejects what is plainly no `Result`. A path may be an alias, so the compiler judges those.
fn check_output(output: &Type, signature: &Signature) -> Result<()> {
    let message = "a rate-limited function must be able to fail: \
                   return `Result<T, E>` where `E: From<ratelimit_core::Error>`";
    match (output, &signature.output) {
        (Type::Path(_) | Type::Macro(_) | Type::Group(_) | Type::Paren(_) | Type::Infer(_), _) => {
            Ok(())
        }
        (_, ReturnType::Default) => Err(Error::new(signature.ident.span(), message)),
        _ => Err(Error::new_spanned(output, message)),
    }
}

struct InferImplTrait;

impl VisitMut for InferImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        if let Type::ImplTrait(_) = ty {
            *ty = parse_quote!(_);
        }
        visit_mut::visit_type_mut(self, ty);
    }
}
