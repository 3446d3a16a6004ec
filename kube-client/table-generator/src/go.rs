//! Reads the type declarations of a Go package. It relies on gofmt's layout, and refuses a line that it cannot read.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail};

/// A type as a declaration spells it, with its package's import path in place of the alias.
#[derive(Clone, Debug)]
pub(crate) enum TypeExpr {
    Pointer(Box<TypeExpr>),
    Slice(Box<TypeExpr>),
    /// The keys of every map in the API are strings.
    Map(Box<TypeExpr>),
    Builtin(String),
    Named {
        package: String,
        name: String,
    },
}

pub(crate) struct StructField {
    /// The whole line, for messages.
    pub(crate) source: String,
    pub(crate) type_expr: TypeExpr,
    tags: String,
}

impl StructField {
    /// The comma-separated parts of a tag such as `json`.
    pub(crate) fn tag(&self, key: &str) -> Option<Vec<&str>> {
        let (_, rest) = self.tags.split_once(&format!("{key}:\""))?;
        Some(rest.split_once('"')?.0.split(',').collect())
    }
}

pub(crate) enum Declaration {
    /// Fields that cannot be read are errors only if the struct is needed.
    Struct(Result<Vec<StructField>>),
    Other(TypeExpr),
}

#[derive(Default)]
pub(crate) struct Package {
    pub(crate) types: BTreeMap<String, Declaration>,
    /// The API group, from the constant `GroupName`.
    pub(crate) group: Option<String>,
    /// The minor release from which each prerelease type is no longer served.
    pub(crate) removed_in: BTreeMap<String, u32>,
}

impl Package {
    pub(crate) fn read(folder: &Path, import_path: &str) -> Result<Self> {
        let mut package = Self::default();
        for entry in std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".go") && !name.ends_with("_test.go") && !name.ends_with(".pb.go") {
                let text = std::fs::read_to_string(&path)
                    .with_context(|| format!("cannot read {}", path.display()))?;
                package.add_file(&text, import_path);
            }
        }
        Ok(package)
    }

    fn add_file(&mut self, text: &str, import_path: &str) {
        let mut scope = Scope { own_package: import_path, imports: BTreeMap::new() };
        let mut lines = code_lines(text);
        while let Some(line) = lines.next() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["import", "("] => {
                    lines.by_ref().take_while(|line| *line != ")").for_each(|line| scope.import(line))
                }
                ["import", ..] => scope.import(&line["import".len()..]),
                ["const", "GroupName", "=", group] => self.group = Some(group.trim_matches('"').to_owned()),
                ["func", _, receiver, "APILifecycleRemoved()", ..] => {
                    let minor = lines.next().and_then(|line| line.strip_prefix("return 1, ")?.parse().ok());
                    let name = receiver.trim_matches(['*', ')']).to_owned();
                    self.removed_in.extend(minor.map(|minor| (name, minor)));
                }
                ["type", name, "struct{}"] => self.declare(name, Declaration::Struct(Ok(Vec::new()))),
                ["type", name, "struct", "{"] => {
                    let body: Vec<_> = lines.by_ref().take_while(|line| *line != "}").collect();
                    let fields = body.into_iter().map(|line| scope.field(line)).collect();
                    self.declare(name, Declaration::Struct(fields));
                }
                ["type", name, spelled] | ["type", name, "=", spelled] => {
                    self.declare(name, Declaration::Other(scope.type_expr(spelled)));
                }
                _ => {}
            }
        }
    }

    fn declare(&mut self, name: &str, declaration: Declaration) {
        self.types.insert(name.to_owned(), declaration);
    }
}

/// The trimmed lines that hold code, without their comments.
fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    let mut in_comment = false;
    text.lines().map(str::trim).filter_map(move |line| {
        if in_comment || line.starts_with("/*") {
            in_comment = !line.ends_with("*/");
            return None;
        }
        let code = line.split_once("//").map_or(line, |(code, _)| code.trim_end());
        (!code.is_empty()).then_some(code)
    })
}

/// What the names in one file stand for.
struct Scope<'a> {
    own_package: &'a str,
    /// Import paths by alias.
    imports: BTreeMap<String, String>,
}

impl Scope<'_> {
    fn import(&mut self, line: &str) {
        let Some((alias, path)) = line.split_once('"') else { return };
        let path = path.trim_end_matches('"');
        let alias = match alias.trim() {
            "" => path.rsplit('/').next().unwrap_or(path),
            alias => alias,
        };
        self.imports.insert(alias.to_owned(), path.to_owned());
    }

    fn field(&self, line: &str) -> Result<StructField> {
        let (declared, tags) = line.split_once('`').unwrap_or((line, ""));
        let ([spelled] | [_, spelled]) = declared.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("cannot read the field `{line}`");
        };
        Ok(StructField { source: line.to_owned(), type_expr: self.type_expr(spelled), tags: tags.to_owned() })
    }

    fn type_expr(&self, spelled: &str) -> TypeExpr {
        if let Some(target) = spelled.strip_prefix('*') {
            TypeExpr::Pointer(Box::new(self.type_expr(target)))
        } else if let Some(element) = spelled.strip_prefix("[]") {
            TypeExpr::Slice(Box::new(self.type_expr(element)))
        } else if let Some((_, value)) = spelled.strip_prefix("map[").and_then(|rest| rest.split_once(']')) {
            TypeExpr::Map(Box::new(self.type_expr(value)))
        } else if let Some((alias, name)) = spelled.split_once('.') {
            let package = self.imports.get(alias).map_or(alias, String::as_str).to_owned();
            TypeExpr::Named { package, name: name.to_owned() }
        } else if spelled.starts_with(char::is_uppercase) {
            TypeExpr::Named { package: self.own_package.to_owned(), name: spelled.to_owned() }
        } else {
            TypeExpr::Builtin(spelled.to_owned())
        }
    }
}
