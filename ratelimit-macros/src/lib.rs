//! The macros of `ratelimit-core`, which re-exports and documents them.
//!
//! Expansion runs in stages: `parse` reads the options into the `model`, `validate` checks them
//! against each other, `function` finds the body to guard, `capture` decides how that body gets
//! its arguments, and `emit` writes the calls.

mod capture;
mod description;
mod emit;
mod function;
mod grammar;
mod mention;
mod model;
mod parse;
mod returned;
mod validate;
mod variable;

use proc_macro::TokenStream;
use quote::quote;

use crate::function::Function;
use crate::model::{Form, Options};

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn rate_limited(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    expand_attribute(options.into(), item.clone())
        .unwrap_or_else(|error| {
            // The function stays, so that editors and its callers still see it.
            let error = error.into_compile_error();
            let item = function::without_limits(item);
            quote!(#error #item)
        })
        .into()
}

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro]
pub fn policy(options: TokenStream) -> TokenStream {
    read(options.into(), Form::Policy)
        .map_or_else(syn::Error::into_compile_error, |options| emit::policy(&options))
        .into()
}

/// Expands to `grammar.rs`. A macro crate can export only macros, and this lets the core read
/// names and durations at run time with the very code that reads them at compile time.
#[doc(hidden)]
#[proc_macro]
pub fn grammar(_: TokenStream) -> TokenStream {
    include_str!("grammar.rs").parse().expect("the file compiled as part of this crate")
}

/// The same for `description.rs`, so that the core holds a policy to the rules that the macros do.
#[doc(hidden)]
#[proc_macro]
pub fn description(_: TokenStream) -> TokenStream {
    include_str!("description.rs").parse().expect("the file compiled as part of this crate")
}

fn expand_attribute(
    options: proc_macro2::TokenStream,
    item: proc_macro2::TokenStream,
) -> syn::Result<proc_macro2::TokenStream> {
    let mut function = Function::parse(item)?;
    let stack = std::iter::once(options)
        .chain(function.take_stacked()?)
        .map(|options| read(function.localize(options), Form::Attribute))
        .collect::<syn::Result<Vec<_>>>()?;
    validate::stack(&stack, function.argument_names())?;
    if stack.iter().any(|options| options.on_refusal.is_none()) {
        function.check_output()?;
    }
    let settles: Vec<_> =
        stack.iter().filter_map(|options| Some(&options.settle.as_ref()?.value)).collect();
    function.enclose_body(stack.iter().any(Options::encloses_body), &settles);
    Ok(function.guard(|site, body| {
        // Wrapping from the bottom up makes the top attribute the first to decide.
        stack.iter().rev().fold(body, |body, options| emit::guarded(options, site, &body))
    }))
}

fn read(tokens: proc_macro2::TokenStream, form: Form) -> syn::Result<Options> {
    let mut options = syn::parse2(tokens)?;
    validate::options(&mut options, form)?;
    Ok(options)
}
