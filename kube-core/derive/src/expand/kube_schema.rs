//! `#[derive(KubeSchema)]`.
//!
//! schemars writes the implementation. It is given a copy of the item in which each `x_kube` option has become a
//! `schemars(transform = ..)`, and an attribute then discards that copy. The implementation names the type, and so lands on
//! the original, with its `Default`, its generics and its uses of `Self`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{
    Attribute, Data, DeriveInput, Error, Expr, Field, Fields, GenericArgument, Meta, Path, PathArguments,
    Result, Token, Type, parse_quote, punctuated::Punctuated, spanned::Spanned,
};

use super::attribute::{self, flag, once};

pub(crate) fn kube_schema(input: TokenStream, default_core: Path) -> Result<TokenStream> {
    let mut item: DeriveInput = syn::parse2(input)?;
    let options = Options::take(&mut item.attrs, Place::Type)?;
    let core =
        options.kube_core.clone().or_else(|| core_of_custom_resource(&item.attrs)).unwrap_or(default_core);
    item.attrs.extend(options.transform(&core));

    let mut fields: Vec<&mut Field> = Vec::new();
    match &mut item.data {
        Data::Struct(data) => fields.extend(checked(&mut data.fields)?),
        Data::Enum(data) => {
            for variant in &mut data.variants {
                if let Some(misplaced) = variant.attrs.iter().find(|attribute| is_x_kube(attribute)) {
                    let advice =
                        "a variant has no schema of its own; put `x_kube` on its fields, or on the enum";
                    return Err(Error::new_spanned(misplaced.path(), advice));
                }
                fields.extend(checked(&mut variant.fields)?);
            }
        }
        Data::Union(data) => {
            return Err(Error::new_spanned(data.union_token, "expected a struct or an enum"));
        }
    }
    for field in fields {
        let is_flattened = has_option(&field.attrs, "flatten");
        let options =
            Options::take(&mut field.attrs, if is_flattened { Place::Flattened } else { Place::Field })?;
        field.attrs.extend(options.transform(&core));
        if is_flattened {
            mark_flattened(&mut field.ty, &core);
        }
    }

    let schemars = quote!(#core::__private::schemars);
    if !item
        .attrs
        .iter()
        .any(|it| it.path().is_ident("schemars") && has_option(std::slice::from_ref(it), "crate"))
    {
        let path = schemars.to_string();
        item.attrs.push(parse_quote!(#[schemars(crate = #path)]));
    }
    Ok(quote! {
        #[derive(#schemars::JsonSchema)]
        #[#core::__private::discard]
        #item
    })
}

/// An expression that sees the names of `kube_core::cel` without an import.
pub(super) fn with_cel_names(core: &Path, expression: &Expr) -> TokenStream {
    quote_spanned! {expression.span()=> {
        #[allow(unused_imports)]
        use #core::cel::{ListMerge, MapMerge, Message, Reason, Rule, StructMerge};
        #expression
    }}
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Type,
    Field,
    /// A field with `#[serde(flatten)]`, whose own fields belong to the struct around it.
    Flattened,
}

/// What the `x_kube` attributes of one type or field say.
struct Options {
    rules: Vec<Expr>,
    merge_strategy: Option<Expr>,
    immutable: Option<bool>,
    kube_core: Option<Path>,
}

impl Options {
    fn take(attributes: &mut Vec<Attribute>, place: Place) -> Result<Self> {
        let mut options = Self { rules: Vec::new(), merge_strategy: None, immutable: None, kube_core: None };
        for attribute in attributes.extract_if(.., |attribute| is_x_kube(attribute)) {
            attribute.parse_nested_meta(|meta| match (attribute::name(&meta).as_str(), place) {
                ("validation", Place::Type | Place::Field) => {
                    attribute::expression(&meta).map(|rule| options.rules.push(rule))
                }
                ("merge_strategy", Place::Type | Place::Field) => {
                    once(&mut options.merge_strategy, &meta, attribute::expression(&meta)?)
                }
                ("immutable", Place::Field) => once(&mut options.immutable, &meta, flag(&meta)?),
                ("crates", Place::Type) => attribute::crates(&mut options.kube_core, &meta),
                (_, Place::Type) => Err(attribute::unknown(&meta, "validation, merge_strategy, crates")),
                (_, Place::Field) => Err(attribute::unknown(&meta, "validation, merge_strategy, immutable")),
                (_, Place::Flattened) => Err(Error::new_spanned(
                    &meta.path,
                    "a flattened field takes no options; put them on its type",
                )),
            })?;
        }
        Ok(options)
    }

    /// The attribute that has schemars apply the options.
    fn transform(&self, core: &Path) -> Option<Attribute> {
        let support = quote!(#core::__private);
        let mut steps = Vec::new();
        for rule in &self.rules {
            let rule = with_cel_names(core, rule);
            steps.push(quote!(#support::add_rule(__schema, #rule)));
        }
        if let Some(strategy) = &self.merge_strategy {
            let strategy = with_cel_names(core, strategy);
            steps.push(quote!(#support::set_merge_strategy(__schema, #strategy)));
        }
        if self.immutable == Some(true) {
            steps.push(quote!(#support::mark_immutable(__schema)));
        }
        (!steps.is_empty()).then(|| {
            parse_quote!(#[schemars(transform = |__schema: &mut #support::schemars::Schema| { #(#steps;)* })])
        })
    }
}

fn checked(fields: &mut Fields) -> Result<&mut Fields> {
    let is_tuple = matches!(fields, Fields::Unnamed(_)) && fields.len() > 1;
    match fields.iter().flat_map(|field| &field.attrs).find(|attribute| is_tuple && is_x_kube(attribute)) {
        Some(misplaced) => Err(Error::new_spanned(
            misplaced.path(),
            "the members of a tuple share one schema; name the fields",
        )),
        None => Ok(fields),
    }
}

/// Wraps a type in `Flattened`. An `Option` stays outside, where schemars looks for it.
fn mark_flattened(ty: &mut Type, core: &Path) {
    if let Type::Path(path) = ty
        && let Some(option) = path.path.segments.last_mut().filter(|segment| segment.ident == "Option")
        && let PathArguments::AngleBracketed(arguments) = &mut option.arguments
        && let Some(GenericArgument::Type(inner)) = arguments.args.first_mut()
    {
        return mark_flattened(inner, core);
    }
    *ty = parse_quote!(#core::__private::Flattened<#ty>);
}

fn is_x_kube(attribute: &Attribute) -> bool {
    attribute.path().is_ident("x_kube")
}

/// The options in attributes that belong to other macros, which report what is malformed.
fn options_of<'a>(attributes: &'a [Attribute], macros: &'a [&str]) -> impl Iterator<Item = Meta> + 'a {
    let chosen =
        attributes.iter().filter(|attribute| macros.iter().any(|name| attribute.path().is_ident(name)));
    chosen
        .flat_map(|attribute| attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated))
        .flatten()
}

fn has_option(attributes: &[Attribute], name: &str) -> bool {
    options_of(attributes, &["serde", "schemars"]).any(|option| option.path().is_ident(name))
}

/// A spec need not say twice where `kube_core` is.
fn core_of_custom_resource(attributes: &[Attribute]) -> Option<Path> {
    let crates = options_of(attributes, &["kube"]).find(|option| option.path().is_ident("crates"))?;
    let attribute: Attribute = parse_quote!(#[kube(#crates)]);
    let mut kube_core = None;
    attribute.parse_nested_meta(|meta| attribute::crates(&mut kube_core, &meta)).ok()?;
    kube_core
}
