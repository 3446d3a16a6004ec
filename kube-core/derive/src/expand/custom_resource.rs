//! `#[derive(CustomResource)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Data, DeriveInput, Error, Path, Result, spanned::Spanned};

use super::{
    kube_schema::with_cel_names,
    options::{Names, Options, SchemaMode},
};

pub(crate) fn custom_resource(input: TokenStream, default_core: Path) -> Result<TokenStream> {
    let input: DeriveInput = syn::parse2(input)?;
    if let Data::Union(data) = &input.data {
        return Err(Error::new_spanned(data.union_token, "a spec must be a struct or an enum"));
    }
    if !input.generics.params.is_empty() {
        return Err(Error::new_spanned(&input.generics, "a spec cannot be generic: a kind has one schema"));
    }
    let options = Options::parse(&input.attrs)?;
    let names = options.names(&input.ident)?;
    let doc = options.doc.as_ref().map_or_else(
        || format!("The `{}` resource of `{}`.", names.kind, names.api_version),
        syn::LitStr::value,
    );
    let kind = Kind {
        core: options.kube_core.clone().unwrap_or(default_core),
        schema: options.schema.unwrap_or(SchemaMode::Derived),
        input,
        options,
        names,
        doc,
    };
    Ok([kind.root(), kind.serialize(), kind.resource(), kind.accessors(), kind.schema(), kind.definition()]
        .into_iter()
        .collect())
}

struct Kind {
    input: DeriveInput,
    options: Options,
    names: Names,
    core: Path,
    schema: SchemaMode,
    doc: String,
}

impl Kind {
    fn root(&self) -> TokenStream {
        let Self {
            core, doc, names: Names { root, .. }, input: DeriveInput { vis, ident: spec, .. }, ..
        } = self;
        let attributes = &self.options.attributes;
        let derives = self.options.derives.iter().filter(|path| !self.always_implements(path));
        let serde = quote!(#core::__private::serde);
        let serde_name = serde.to_string();
        let status: Vec<_> = self.options.status.iter().collect();
        let flatten = self.is_flat().then(|| quote!(#[serde(flatten)]));
        quote! {
            #[doc = #doc]
            #[derive(::core::clone::Clone, ::core::fmt::Debug, #serde::Deserialize #(, #derives)*)]
            #[serde(crate = #serde_name)]
            #(#[#attributes])*
            #vis struct #root {
                /// The name, labels and other standard metadata.
                #vis metadata: #core::ObjectMeta,
                /// The desired state.
                #flatten
                #vis spec: #spec,
                #(
                    /// The observed state.
                    #vis status: ::core::option::Option<#status>,
                )*
            }

            impl #root {
                /// An object with this name and spec, and nothing else set.
                #vis fn new(name: &str, spec: #spec) -> Self {
                    let name = ::core::option::Option::Some(::std::string::String::from(name));
                    Self {
                        metadata: #core::ObjectMeta { name, ..::core::default::Default::default() },
                        spec,
                        #(status: ::core::option::Option::<#status>::None,)*
                    }
                }
            }
        }
    }

    fn is_flat(&self) -> bool {
        self.options.no_spec == Some(true)
    }

    fn always_implements(&self, derive: &Path) -> bool {
        derive.segments.last().is_some_and(|last| {
            ["Clone", "Debug", "Serialize", "Deserialize"].iter().any(|name| last.ident == name)
                || (last.ident == "JsonSchema" && self.schema == SchemaMode::Derived)
        })
    }

    fn serialize(&self) -> TokenStream {
        let Self { core, names: Names { root, kind, api_version, .. }, .. } = self;
        let serde = quote!(#core::__private::serde);
        let status = match self.options.status {
            Some(_) => quote!(self.status.as_ref()),
            None => quote!(::core::option::Option::<&()>::None),
        };
        let form = if self.is_flat() { quote!(FlatObject) } else { quote!(Object) };
        quote! {
            #[automatically_derived]
            impl #serde::Serialize for #root {
                fn serialize<__S: #serde::Serializer>(&self, serializer: __S) -> ::core::result::Result<__S::Ok, __S::Error> {
                    let object = #core::__private::#form {
                        api_version: #api_version,
                        kind: #kind,
                        metadata: &self.metadata,
                        spec: &self.spec,
                        status: #status,
                    };
                    #serde::Serialize::serialize(&object, serializer)
                }
            }
        }
    }

    fn resource(&self) -> TokenStream {
        let Self { core, names: Names { root, kind, group, version, api_version, plural, .. }, .. } = self;
        let scope = match self.options.namespaced {
            Some(true) => quote!(NamespaceResourceScope),
            _ => quote!(ClusterResourceScope),
        };
        let methods = [quote!(kind), quote!(group), quote!(version), quote!(api_version), quote!(plural)];
        let values = [kind, group, version, api_version, plural];
        let metadata = super::resource::metadata_accessors(core, &quote!(metadata));
        quote! {
            #[automatically_derived]
            impl #core::Resource for #root {
                type DynamicType = ();
                type Scope = #core::#scope;

                #(
                    fn #methods(_: &()) -> ::std::borrow::Cow<'_, str> {
                        ::std::borrow::Cow::Borrowed(#values)
                    }
                )*

                #metadata
            }
        }
    }

    fn accessors(&self) -> TokenStream {
        let Self { core, names: Names { root, .. }, input: DeriveInput { ident: spec, .. }, .. } = self;
        let status = self.options.status.iter();
        quote! {
            #[automatically_derived]
            impl #core::object::HasSpec for #root {
                type Spec = #spec;

                fn spec(&self) -> &#spec {
                    &self.spec
                }

                fn spec_mut(&mut self) -> &mut #spec {
                    &mut self.spec
                }
            }

            #(
                #[automatically_derived]
                impl #core::object::HasStatus for #root {
                    type Status = #status;

                    fn status(&self) -> ::core::option::Option<&Self::Status> {
                        self.status.as_ref()
                    }

                    fn status_mut(&mut self) -> &mut ::core::option::Option<Self::Status> {
                        &mut self.status
                    }
                }
            )*
        }
    }

    fn schema(&self) -> TokenStream {
        if self.schema != SchemaMode::Derived {
            return TokenStream::new();
        }
        let Self { core, doc, names: Names { root, kind, api_version, .. }, .. } = self;
        let schemars = quote!(#core::__private::schemars);
        let id = format!("{api_version}/{kind}");
        let generator = quote!(generator);
        let combine = if self.is_flat() { quote!(flat_object_schema) } else { quote!(object_schema) };
        // A missing `JsonSchema` is then reported at the type that lacks it.
        let schema_of = |ty: TokenStream| quote_spanned!(ty.span()=> #generator.subschema_for::<#ty>());
        let spec = schema_of(self.input.ident.to_token_stream());
        let status = match &self.options.status {
            Some(status) => {
                let schema = schema_of(quote_spanned!(status.span()=> ::core::option::Option<#status>));
                quote!(::core::option::Option::Some(#schema))
            }
            None => quote!(::core::option::Option::None),
        };
        quote! {
            #[automatically_derived]
            impl #schemars::JsonSchema for #root {
                fn schema_name() -> ::std::borrow::Cow<'static, str> {
                    ::std::borrow::Cow::Borrowed(#kind)
                }

                fn schema_id() -> ::std::borrow::Cow<'static, str> {
                    ::std::borrow::Cow::Borrowed(#id)
                }

                fn json_schema(#generator: &mut #schemars::SchemaGenerator) -> #schemars::Schema {
                    #core::__private::#combine(#doc, #spec, #status)
                }
            }
        }
    }

    fn definition(&self) -> TokenStream {
        let Self { core, names: Names { root, crd, .. }, .. } = self;
        let definition = self.options.definition(&self.names).to_string();
        let shortnames = &self.options.shortnames;
        let rules = self.options.rules.iter().map(|rule| with_cel_names(core, rule));
        let described = match self.schema {
            SchemaMode::Disabled => quote!(#core::__private::AnyObject),
            SchemaMode::Derived | SchemaMode::Manual => quote!(#root),
        };
        quote! {
            #[automatically_derived]
            impl #core::crd::CustomResourceExt for #root {
                fn crd() -> #core::__private::CustomResourceDefinition {
                    #core::__private::definition::<#described>(#definition, &[#(::core::convert::Into::into(#rules)),*])
                }

                fn crd_name() -> &'static str {
                    #crd
                }

                fn api_resource() -> #core::ApiResource {
                    #core::ApiResource::erase::<Self>(&())
                }

                fn shortnames() -> &'static [&'static str] {
                    &[#(#shortnames),*]
                }
            }
        }
    }
}
