//! Turns the declarations of one release into a message for each kind.

use std::{collections::BTreeMap, path::Path, rc::Rc};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::{
    go::{Declaration, Package, StructField, TypeExpr},
    model::{Field, Form, KindName, Kinds, Leaf, Message, StaysOnJson, Type},
};

const API: &str = "k8s.io/api/";
const APIMACHINERY: &str = "k8s.io/apimachinery/";
const META: &str = "k8s.io/apimachinery/pkg/apis/meta/v1";

/// The kinds in a checkout of kubernetes/api that Kubernetes 1.`oldest` or a later release may serve.
pub(crate) fn kinds(api: &Path, apimachinery: &Path, oldest: u32) -> Result<Kinds> {
    let mut resolver = Resolver { api, apimachinery, packages: BTreeMap::new(), enclosing: Vec::new() };
    let mut kinds = BTreeMap::new();
    for group_folder in subfolders(api)? {
        for version in subfolders(&api.join(&group_folder))? {
            let import_path = format!("{API}{group_folder}/{version}");
            let package = resolver.package(&import_path)?;
            let Some(group) = &package.group else { continue };
            let api_version = if group.is_empty() { version } else { format!("{group}/{version}") };
            for (name, declaration) in &package.types {
                let is_served = package.removed_in.get(name).is_none_or(|removed| *removed > oldest);
                // The others, such as Eviction, are only ever written.
                let can_be_read = package.types.contains_key(&format!("{name}List"));
                if is_served && can_be_read && is_kind(declaration) {
                    let message = match resolver.message(&import_path, name) {
                        Ok(message) => Ok(message),
                        Err(error) => Err(error.downcast::<StaysOnJson>()?),
                    };
                    kinds.insert(KindName { api_version: api_version.clone(), kind: name.clone() }, message);
                }
            }
        }
    }
    ensure!(!kinds.is_empty(), "it declares no kind");
    Ok(kinds)
}

fn subfolders(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}

/// The decoder looks for an object's metadata in its first field.
fn is_kind(declaration: &Declaration) -> bool {
    let Declaration::Struct(Ok(fields)) = declaration else { return false };
    let is_first = |field: &StructField| number_of(field).is_ok_and(|number| number == 1);
    fields.iter().any(|field| is_meta_type(field, "TypeMeta"))
        && fields.iter().any(|field| is_meta_type(field, "ObjectMeta") && is_first(field))
}

fn is_meta_type(field: &StructField, wanted: &str) -> bool {
    matches!(&field.type_expr, TypeExpr::Named { package, name } if package == META && name == wanted)
}

fn number_of(field: &StructField) -> Result<u8> {
    let tag = field.tag("protobuf").context("it has no protobuf tag")?;
    let number = tag.get(1).and_then(|number| number.parse().ok());
    // The decoder notes the fields that it has seen in the bits of a `u64`.
    number.filter(|number| (1..64).contains(number)).context("its number is not from 1 to 63")
}

/// The types that write their own JSON.
fn custom_leaf(package: &str, name: &str) -> Option<Leaf> {
    Some(match (package.strip_prefix(APIMACHINERY)?, name) {
        ("pkg/api/resource", "Quantity") => Leaf::Quantity,
        ("pkg/util/intstr", "IntOrString") => Leaf::IntOrString,
        ("pkg/apis/meta/v1", "Time") => Leaf::Time,
        ("pkg/apis/meta/v1", "MicroTime") => Leaf::MicroTime,
        ("pkg/apis/meta/v1", "FieldsV1") | ("pkg/runtime", "RawExtension") => Leaf::Json,
        _ => return None,
    })
}

/// A Go type with its names looked up.
enum Resolved {
    Value(Type),
    Pointer(Type),
    List(Type),
    Map(Type),
}

struct Resolver<'a> {
    api: &'a Path,
    apimachinery: &'a Path,
    packages: BTreeMap<String, Rc<Package>>,
    /// The structs that are being resolved, the outermost first.
    enclosing: Vec<String>,
}

impl Resolver<'_> {
    fn package(&mut self, import_path: &str) -> Result<Rc<Package>> {
        if let Some(package) = self.packages.get(import_path) {
            return Ok(Rc::clone(package));
        }
        let folder = match (import_path.strip_prefix(API), import_path.strip_prefix(APIMACHINERY)) {
            (Some(folder), _) => self.api.join(folder),
            (_, Some(folder)) => self.apimachinery.join(folder),
            _ => bail!("the package {import_path} is in neither checkout"),
        };
        let package = Rc::new(Package::read(&folder, import_path)?);
        self.packages.insert(import_path.to_owned(), Rc::clone(&package));
        Ok(package)
    }

    fn message(&mut self, import_path: &str, name: &str) -> Result<Message> {
        let folder = import_path.trim_start_matches(API).trim_start_matches("k8s.io/apimachinery/pkg/apis/");
        let full_name = format!("{folder}/{name}");
        if self.enclosing.contains(&full_name) {
            bail!(StaysOnJson::Recursive(name.to_owned()));
        }
        self.enclosing.push(full_name.clone());
        let fields = self.fields(import_path, name);
        self.enclosing.pop();
        Ok(Message { name: full_name, fields: fields? })
    }

    fn fields(&mut self, import_path: &str, name: &str) -> Result<BTreeMap<u8, Field>> {
        let package = self.package(import_path)?;
        let Some(Declaration::Struct(declared)) = package.types.get(name) else {
            bail!("{name} is no struct")
        };
        let mut fields = BTreeMap::new();
        for declared in declared.as_ref().map_err(|error| anyhow!("in {name}: {error}"))? {
            // Protobuf has an object's kind and version in the envelope around it.
            if is_meta_type(declared, "TypeMeta") {
                continue;
            }
            let context = || format!("in {name}, the field `{}`", declared.source);
            let number = number_of(declared).with_context(context)?;
            let field = self.field(declared).with_context(context)?;
            ensure!(fields.insert(number, field).is_none(), "{name} has two fields numbered {number}");
        }
        Ok(fields)
    }

    fn field(&mut self, declared: &StructField) -> Result<Field> {
        let json = declared.tag("json").context("it has no json tag")?;
        let name = json.first().copied().unwrap_or_default().to_owned();
        let omits_empty = json[1..].contains(&"omitempty");
        let (form, value) = match self.resolve(&declared.type_expr)? {
            Resolved::Value(value @ Type::Message(_)) if name.is_empty() => (Form::Inline, value),
            _ if name.is_empty() || name == "-" => bail!("it has no name in JSON, and is no inlined struct"),
            Resolved::Value(value @ Type::Message(_)) if json[1..].contains(&"omitzero") => {
                bail!("the decoder cannot leave out the zero of {value:?}")
            }
            Resolved::Value(value) => (form_of_value(&value, omits_empty), value),
            Resolved::Pointer(value) => (Form::Single, value),
            Resolved::List(value) => (Form::List, value),
            Resolved::Map(value) => (Form::Map, value),
        };
        Ok(Field { name, form, value })
    }

    fn resolve(&mut self, type_expr: &TypeExpr) -> Result<Resolved> {
        let leaf = |leaf| Ok(Resolved::Value(Type::Leaf(leaf)));
        match type_expr {
            TypeExpr::Slice(element) if matches!(&**element, TypeExpr::Builtin(name) if name == "byte") => {
                leaf(Leaf::Bytes)
            }
            TypeExpr::Slice(element) => self.element(element).map(Resolved::List),
            TypeExpr::Map(value) => self.element(value).map(Resolved::Map),
            TypeExpr::Pointer(target) => self.element(target).map(Resolved::Pointer),
            TypeExpr::Builtin(name) => match name.as_str() {
                "string" => leaf(Leaf::Text),
                "bool" => leaf(Leaf::Bool),
                "int32" => leaf(Leaf::Int32),
                "int64" => leaf(Leaf::Int64),
                _ => bail!("the decoder does not know the type {name}"),
            },
            TypeExpr::Named { package, name } => {
                if let Some(custom) = custom_leaf(package, name) {
                    return leaf(custom);
                }
                match self.package(package)?.types.get(name) {
                    Some(Declaration::Other(underlying)) => self.resolve(underlying),
                    Some(Declaration::Struct(_)) => {
                        Ok(Resolved::Value(Type::Message(self.message(package, name)?)))
                    }
                    None => bail!("{package} declares no {name}"),
                }
            }
        }
    }

    /// What a pointer, a list or a map holds.
    fn element(&mut self, type_expr: &TypeExpr) -> Result<Type> {
        match self.resolve(type_expr)? {
            Resolved::Value(value) => Ok(value),
            // Protobuf has no list of lists, so a message wraps the inner one.
            Resolved::List(Type::Leaf(Leaf::Text)) => Ok(Type::Leaf(Leaf::TextList)),
            _ => bail!("the decoder does not know containers of {type_expr:?}"),
        }
    }
}

/// The form of a field that is no pointer, and that Go therefore always writes in protobuf.
fn form_of_value(value: &Type, omits_empty: bool) -> Form {
    use Leaf::{Bool, Bytes, Int32, Int64, MicroTime, Text, Time};
    match value {
        // `omitempty` has no effect on a struct, which all other types are in Go.
        Type::Leaf(Text | Bytes | Bool | Int32 | Int64) if omits_empty => Form::OmitZero,
        Type::Leaf(Time | MicroTime) if !omits_empty => Form::Required,
        _ => Form::Single,
    }
}
