//! Writes the calls into the core. Nothing here decides anything.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprClosure, ExprLit, Lit, Type};

use crate::capture::Capture;
use crate::description::{Description, LimitDescription, Source};
use crate::function::Site;
use crate::model::{Form, Keyed, Limit, Options, bare, is_constant};

/// The expansion of `policy!`, which is a constant expression if its numbers are.
pub(crate) fn policy(options: &Options) -> TokenStream {
    let emitter = Emitter::new(options, Form::Policy);
    let private = &emitter.private;
    let definition = emitter.definition(None);
    let numbers = emitter.numbers();
    let call_options = emitter.call_options(&quote!(#private::CallOptions::new()));
    let calendars = emitter.calendars();
    let calendars = if options.limits.iter().all(has_constant_calendar) {
        quote!(Borrowed({
            const __CALENDARS: &[#private::CalendarOptions<'static>] = &[#(#calendars),*];
            __CALENDARS
        }))
    } else {
        quote!(Owned(::std::vec![#(#calendars.into_owned()),*]))
    };
    quote!(#private::policy(#definition, &#numbers, ::std::borrow::Cow::#calendars, #call_options))
}

fn has_constant_calendar(limit: &Limit) -> bool {
    limit.anchor.is_none() && !is_computed(limit.zone.as_ref())
}

fn is_computed(option: Option<&Keyed<Expr>>) -> bool {
    option.is_some_and(|option| !is_constant(&option.value))
}

/// A block that asks for a decision, then runs the block `body`.
pub(crate) fn guarded(options: &Options, site: &Site, body: &TokenStream) -> TokenStream {
    let emitter = Emitter::new(options, Form::Attribute);
    let Emitter { private, .. } = &emitter;
    let [fields, decision, permit, result, error] =
        ["__fields", "__decision", "__permit", "__result", "__error"].map(local);

    let context = options.context.as_ref().map(|context| {
        let setters = context.value.iter().map(|(field, value)| {
            let name = &field.name;
            let value = quote_spanned!(near(value)=> &(#value));
            quote!(.with(#name, #value))
        });
        quote!(let #fields = #private::RateContext::new() #(#setters)*;)
    });
    let own_fields = if context.is_some() { quote!(Some(&#fields)) } else { quote!(None) };
    let decide = emitter.decide(site, &quote!(::core::option::Option::#own_fields));
    let output = &site.output;
    let refuse = emitter.refusal(output, &error);
    let decide = quote! {
        #context
        let #decision = #decide;
        let #permit = match #decision.await {
            ::core::result::Result::Ok(#permit) => #permit,
            ::core::result::Result::Err(#error) => return #refuse,
        };
    };

    let (release, body) = match options.permit.as_ref().map(|name| &name.value) {
        None => (quote!(#private::release(#permit);), body.clone()),
        Some(name) => (quote!(), quote!({ #[allow(unused_mut)] let mut #name = #permit; #body })),
    };
    let Some(Capture { moves, claims, .. }) = &site.capture else {
        return quote!({ #decide #release #body });
    };

    let capture = moves.then(|| quote!(move));
    // The `return` that is never taken tells `?` and coercions in the body what type they are for.
    let mut body = quote!(async #capture {
        #[allow(unreachable_code, clippy::used_underscore_binding)]
        if let ::core::option::Option::Some(#result) = ::core::option::Option::None::<#output> {
            #claims
            return #result;
        }
        #body
    });
    if context.is_some() {
        body = quote!(#fields.scope(#body));
    }
    if !options.acts_afterwards() {
        return quote!({ #decide #release #body.await });
    }
    let finish = if let Some(settle) = &options.settle {
        let settle = &settle.value;
        let cost = if options.describe().costs_differ && !is_full_refund(settle) {
            quote_spanned!(near(settle)=> true_cost_of_each(&#result, #settle))
        } else {
            quote_spanned!(near(settle)=> true_cost(&#result, #settle))
        };
        quote!(#private::settle(#permit, #private::#cost))
    } else if let Some(count) = &options.count {
        let is_success = quote_spanned!(near(&count.key)=> Fallible::is_success(&#result));
        quote!(#private::finish(#permit, ::core::option::Option::Some(#private::#is_success)))
    } else {
        quote!(#private::finish(#permit, #private::Returned::of(&#result).is_success(&#result)))
    };
    let [confirmation, ending] = ["__confirmation", "__ending"].map(local);
    quote!({
        #decide
        let #ending = {
            let #result = #body.await;
            let #confirmation = #finish;
            match #private::Returned::of(&#result).hold(#result, #confirmation) {
                ::core::result::Result::Ok(#ending) => #ending,
                ::core::result::Result::Err(#result) => return #result,
            }
        };
        #ending.await
    })
}

struct Emitter<'a> {
    options: &'a Options,
    form: Form,
    private: TokenStream,
}

impl<'a> Emitter<'a> {
    fn new(options: &'a Options, form: Form) -> Self {
        let private = if let Some(krate) = &options.krate {
            let path = &krate.value;
            quote!(#path::__private)
        } else {
            quote!(::ratelimit_core::__private)
        };
        Self { options, form, private }
    }

    fn decide(&self, site: &Site, fields: &TokenStream) -> TokenStream {
        let private = &self.private;
        if let Some(policy) = &self.options.policy {
            let (value, borrowed) = (&policy.value, local("__policy"));
            let value = quote_spanned!(near(value)=> &(#value));
            let call_options = self.call_options(&quote!(#private::options_of(#borrowed)));
            return quote!({
                let #borrowed: &#private::Policy = #value;
                #private::decide(&#private::call_of(#borrowed, #call_options), #fields)
            });
        }
        let (definition, numbers) = (self.definition(Some(site)), self.numbers());
        let call_options = self.call_options(&quote!(#private::CallOptions::new()));
        let owner = match (&self.options.name, site.has_receiver) {
            (Some(_), _) => quote!(""),
            (None, true) => quote!(::core::any::type_name::<Self>()),
            (None, false) => quote!({
                fn __here() {}
                ::core::any::type_name_of_val(&__here)
            }),
        };
        let calendars = self.calendars();
        let call = quote!(#private::Call::new(#definition.get(#owner), &#numbers, &[#(#calendars),*], #call_options));
        quote!(#private::decide(&#call, #fields))
    }

    /// What the function returns for the refusal in the variable `error`.
    fn refusal(&self, output: &Type, error: &Ident) -> TokenStream {
        let private = &self.private;
        let Some(on_refusal) = &self.options.on_refusal else {
            let refuse = quote_spanned!(near(output)=> refuse::<#output>(#error));
            return quote!(#private::#refuse);
        };
        let error = quote!(#private::handled(#error));
        match bare(&on_refusal.value) {
            // In line, it takes from the arguments only when it runs, and it can await.
            Expr::Closure(ExprClosure { inputs, body, .. }) => {
                let pattern = &inputs[0];
                quote!({ let #pattern = #error; #body })
            }
            function => quote!(#private::apply(#function, #error)),
        }
    }

    /// The zone and the anchor of each `calendar` limit.
    fn calendars(&self) -> Vec<TokenStream> {
        let private = &self.private;
        let calendar = |Limit { zone, anchor, .. }: &Limit| {
            let zone = zone.as_ref().map_or(
                quote!("UTC"),
                |Keyed { value, .. }| quote_spanned!(near(value)=> &(#value)),
            );
            let anchor = anchor.iter().map(|anchor| &anchor.value);
            quote!(#private::CalendarOptions::new(#zone) #(.anchor(#anchor))*)
        };
        let limits = self.options.limits.iter();
        limits.filter(|limit| limit.kind.has_periods()).map(calendar).collect()
    }

    /// The part of the policy that never changes, as a reference to a static.
    fn definition(&self, site: Option<&Site>) -> TokenStream {
        let private = &self.private;
        let place = quote!(::core::concat!(::core::file!(), ":", ::core::line!()));
        let site = match site {
            Some(Site { name, has_receiver: true, .. }) => {
                quote!(Method(::core::module_path!(), #name, #place))
            }
            Some(Site { name, .. }) => quote!(Function(::core::module_path!(), #name, #place)),
            None => quote!(Elsewhere),
        };
        let description = self.description();
        quote!({
            static __DEFINITION: #private::StaticDefinition =
                #private::StaticDefinition::new(#private::Site::#site, &#description);
            &__DEFINITION
        })
    }

    /// The description as constant data, from which the core makes it again.
    fn description(&self) -> TokenStream {
        let private = &self.private;
        let source = |source: &Source| {
            let variant = format_ident!("{}", format!("{source:?}"));
            quote!(#private::Source::#variant)
        };
        let Description { name, limits, partition, prefetch, metered, costs_differ, .. } =
            self.options.describe();
        let limits = limits.iter().map(|limit| {
            let LimitDescription { fields, window, steps, .. } = limit;
            let number = source(&limit.number);
            let kind = format_ident!("{}", format!("{:?}", limit.kind));
            let [member, name] =
                [&limit.member, &limit.name].map(|it| option(it.as_ref()));
            let [burst, cost, zone, anchor, soft] =
                [&limit.burst, &limit.cost, &limit.zone, &limit.anchor, &limit.soft]
                    .map(|it| option(it.as_ref().map(source)));
            quote!(#private::WrittenLimit {
                fields: &[#(#fields),*], kind: #private::Kind::#kind, window: #window,
                member: #member, name: #name, steps: &[#(#steps),*],
                number: #number, burst: #burst, cost: #cost, zone: #zone, anchor: #anchor, soft: #soft,
            })
        });
        let [name, partition] = [name, partition].map(|it| option(it.as_ref()));
        quote!(#private::WrittenPolicy {
            name: #name, limits: &[#(#limits),*], partition: #partition,
            prefetch: #prefetch, metered: #metered, costs_differ: #costs_differ,
        })
    }

    fn numbers(&self) -> TokenStream {
        let private = &self.private;
        let numbers = self.options.limits.iter().map(|Limit { number, burst, cost, .. }| {
            let number = self.allowance(number);
            let burst = burst.iter().map(|burst| self.allowance(&burst.value));
            let cost = cost.iter().map(|cost| self.integer(&cost.value));
            quote!(#private::Numbers::new(#number) #(.burst(#burst))* #(.cost(#cost))*)
        });
        quote!([#(#numbers),*])
    }

    /// `base` with each option that says how a call is charged and refused.
    fn call_options(&self, base: &TokenStream) -> TokenStream {
        let Self { options, private, .. } = self;
        let cost = options.cost.iter().map(|cost| self.integer(&cost.value));
        let count = options.count.iter().map(|count| &count.value);
        let wait = options.wait.iter().map(|wait| wait.value);
        let failure = options.on_store_failure.iter().map(|failure| &failure.value);
        let shadow = options.shadow.as_ref().map(|_| quote!(.shadow()));
        let settled = options.settle.as_ref().map(|_| quote!(.settled()));
        let computed = is_computed(options.cost.as_ref()).then(|| quote!(.computed_cost()));
        let internal = options.internal.as_ref().map(|_| quote!(.internal()));
        let permit = options.permit.as_ref().map(|_| quote!(.settled().direct()));
        let soft = options.limits.iter().enumerate().filter_map(|(index, limit)| {
            let is_soft = &limit.soft.as_ref()?.value;
            Some(quote!(.soft(#index, #is_soft)))
        });
        quote! {
            #base #(#soft)* #(.cost(#cost))* #(.count(#private::Count::#count))* #(.wait_millis(#wait))*
                #(.on_store_failure(#private::OnStoreFailure::#failure))* #shadow #settled
                #internal #permit #computed
        }
    }

    /// An integer or an `Option` of one. Traits cannot convert in a constant, hence `match` and `as`.
    fn allowance(&self, expr: &Expr) -> TokenStream {
        let private = &self.private;
        match bare(expr) {
            Expr::Lit(_) => self.integer(expr),
            Expr::Path(path) if path.path.is_ident("None") => quote!(#private::Number::UNLIMITED),
            _ => {
                let number = local("__number");
                let checked = quote_spanned!(near(expr)=> allowance(#expr).optional());
                quote!(match #private::#checked {
                    ::core::option::Option::Some(#number) => #private::Number::new(#number as i128),
                    ::core::option::Option::None => #private::Number::UNLIMITED,
                })
            }
        }
    }

    fn integer(&self, expr: &Expr) -> TokenStream {
        let private = &self.private;
        if let Expr::Lit(ExprLit { lit: Lit::Int(literal), .. }) = bare(expr)
            && let Ok(value) = literal.base10_parse::<i128>()
        {
            return quote!(#private::Number::new(#value));
        }
        if self.form == Form::Attribute {
            let converted = quote_spanned!(near(expr)=> cost(#expr));
            return quote!(#private::#converted);
        }
        let checked = quote_spanned!(near(expr)=> primitive(#expr));
        quote!(#private::Number::new(#private::#checked as i128))
    }
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(
        quote!(::core::option::Option::None),
        |it| quote!(::core::option::Option::Some(#it)),
    )
}

/// Whether a `settle` is the literal 0, which is right for every limit whatever its cost.
fn is_full_refund(settle: &Expr) -> bool {
    matches!(bare(settle), Expr::Closure(closure)
        if matches!(bare(&closure.body), Expr::Lit(ExprLit { lit: Lit::Int(number), .. })
            if number.base10_digits() == "0"))
}

/// A variable that the user's code can neither see nor shadow.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// A span at which errors point to `tokens`, and which lints still know to be generated.
fn near(tokens: &impl Spanned) -> Span {
    Span::call_site().located_at(tokens.span())
}
