//! `#[derive(Resource)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Data, DeriveInput, Error, Path, Result, Type, spanned::Spanned};

use super::attribute::{self, code, once};

pub(crate) fn resource(input: TokenStream, default_core: Path) -> Result<TokenStream> {
    let DeriveInput { attrs, ident, generics, data, .. } = syn::parse2(input)?;
    let (mut inherit, mut core) = (None::<Type>, None);
    for attribute in attrs.iter().filter(|attribute| attribute.path().is_ident("resource")) {
        attribute.parse_nested_meta(|meta| match attribute::name(&meta).as_str() {
            "inherit" => once(&mut inherit, &meta, code(&meta)?),
            "crates" => attribute::crates(&mut core, &meta),
            _ => Err(attribute::unknown(&meta, "inherit, crates")),
        })?;
    }
    let inherit = inherit.ok_or_else(|| Error::new(ident.span(), "missing `#[resource(inherit = Kind)]`"))?;
    let metadata = match &data {
        Data::Struct(data) => {
            data.fields.iter().flat_map(|field| &field.ident).find(|name| *name == "metadata")
        }
        Data::Enum(_) | Data::Union(_) => None,
    };
    let metadata = metadata
        .ok_or_else(|| Error::new(ident.span(), "expected a struct with a field `metadata: ObjectMeta`"))?;

    let core = core.unwrap_or(default_core);
    let metadata = metadata_accessors(&core, &metadata.to_token_stream());
    let parent = quote!(<#inherit as #core::Resource>);
    let methods = [quote!(kind), quote!(group), quote!(version), quote!(api_version), quote!(plural)];
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters #core::Resource for #ident #arguments #bounds {
            type DynamicType = #parent::DynamicType;
            type Scope = #parent::Scope;

            #(
                fn #methods(dt: &Self::DynamicType) -> ::std::borrow::Cow<'_, str> {
                    #parent::#methods(dt)
                }
            )*

            fn url_path(dt: &Self::DynamicType, namespace: ::core::option::Option<&str>) -> ::std::string::String {
                #parent::url_path(dt, namespace)
            }

            #metadata
        }
    })
}

/// `meta` and `meta_mut`. A field of the wrong type is reported at the field.
pub(super) fn metadata_accessors(core: &Path, field: &TokenStream) -> TokenStream {
    quote_spanned! {field.span()=>
        fn meta(&self) -> &#core::ObjectMeta {
            &self.#field
        }

        fn meta_mut(&mut self) -> &mut #core::ObjectMeta {
            &mut self.#field
        }
    }
}
