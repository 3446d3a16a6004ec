//! Adds the patches to the workspace's Cargo.toml.

use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, value};

use crate::{
    error::{Error, Result},
    plan::Replacement,
    stand_in::FOLDER,
};

const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(clap::Args)]
pub(crate) struct Repository {
    /// The URL of this project's git repository.
    #[arg(long, value_name = "URL")]
    git: String,
    /// The commit or tag to use, in place of the default branch.
    #[arg(long)]
    rev: Option<String>,
}

impl Repository {
    #[cfg(test)]
    pub(crate) fn at(url: &str) -> Self {
        Self { git: url.into(), rev: None }
    }

    pub(crate) fn dependency(&self) -> InlineTable {
        let rev = self.rev.as_ref().map(|rev| ("rev", rev));
        [("git", &self.git)].into_iter().chain(rev).collect()
    }
}

/// The manifest with an entry for each replacement, and otherwise as it was.
pub(crate) fn with_patches(text: &str, plan: &[Replacement], repository: &Repository) -> Result<String> {
    let mut manifest: DocumentMut = text.parse()?;
    // The parser files comments at the end under no table, so a new table would come before them.
    let ending = manifest.trailing().as_str().unwrap_or_default().replace('\r', "");
    let had_patches = manifest.get("patch").and_then(|patch| patch.get("crates-io")).is_some();

    let patches = table_in(table_in(manifest.as_table_mut(), "patch")?, "crates-io")?;
    for replacement in plan {
        let name = replacement.name.as_str();
        let (key, entry) = match &replacement.stand_in {
            Some(stand_in) => {
                (stand_in.key(), InlineTable::from_iter([("package", name), ("path", &stand_in.path())]))
            }
            None => (name.to_owned(), repository.dependency()),
        };
        match patches.get(&key) {
            Some(present) if is_same(present, &entry) => {}
            Some(_) => return Err(Error::PatchTaken(key)),
            None => drop(patches.insert(&key, value(entry))),
        }
    }
    if let (false, Some(table)) = (had_patches, manifest["patch"]["crates-io"].as_table_mut()) {
        table.decor_mut().set_prefix(format!("{ending}\n"));
        manifest.set_trailing("");
    }
    if plan.iter().any(|replacement| replacement.stand_in.is_some()) {
        exclude_from_wildcard(&mut manifest);
    }

    // The writer drops the byte order mark and the carriage returns.
    let mark = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    Ok(manifest.to_string().lines().fold(mark.to_owned(), |text, line| text + line + line_end))
}

fn table_in<'a>(parent: &'a mut dyn TableLike, key: &'static str) -> Result<&'a mut dyn TableLike> {
    let mut new = Table::new();
    new.set_implicit(true);
    parent.entry(key).or_insert(new.into()).as_table_like_mut().ok_or(Error::NotATable(key))
}

fn is_same(present: &Item, entry: &InlineTable) -> bool {
    present.as_table_like().is_some_and(|present| present.len() == entry.len())
        && entry.iter().all(|(key, wanted)| present.get(key).and_then(Item::as_str) == wanted.as_str())
}

/// With `members = ["*"]`, cargo would take the stand-ins' folder for a member.
fn exclude_from_wildcard(manifest: &mut DocumentMut) {
    let Some(workspace) = manifest.get_mut("workspace").and_then(Item::as_table_like_mut) else { return };
    let mut members = workspace.get("members").and_then(Item::as_array).into_iter().flatten();
    let may_match =
        |pattern: &str| pattern.split_once('*').is_some_and(|(start, _)| FOLDER.starts_with(start));
    if !members.any(|member| member.as_str().is_some_and(may_match)) {
        return;
    }
    drop(members);
    if let Some(excluded) = workspace.entry("exclude").or_insert(value(Array::new())).as_array_mut()
        && !excluded.iter().any(|path| path.as_str() == Some(FOLDER))
    {
        excluded.push(FOLDER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        graph::Name,
        plan::tests::{plan_for, release},
    };

    const ENTRY: &str = "kube-4 = { package = \"kube\", path = \"kube-stand-ins/kube-4\" }\n";

    fn patched(text: &str, version: &str) -> Result<String> {
        let plan = plan_for([release(Name::Kube, version, "", &[("shop", version)])])?;
        with_patches(text, &plan, &Repository::at("url"))
    }

    #[test]
    fn a_manifest_keeps_its_text_however_it_was_saved() {
        let text = "# First\n[package]\nname='shop' # Ours\n\n[dependencies]\nz = \"1\"\nkube = \"4\"\n# a = \"1\"\n";
        let expected = format!("{text}\n[patch.crates-io]\n{ENTRY}");
        let as_on_windows = |text: &str| BYTE_ORDER_MARK.to_owned() + &text.replace('\n', "\r\n");
        assert_eq!(patched(text, "4.0.0").unwrap(), expected);
        assert_eq!(patched(&as_on_windows(text), "4.0.0").unwrap(), as_on_windows(&expected));
        assert_eq!(patched(&expected, "4.0.0").unwrap(), expected);
    }

    #[test]
    fn other_patches_stay_and_none_is_overwritten() {
        let text = "[patch.crates-io]\nkube = { git = \"fork\" }\n";
        assert_eq!(patched(&format!("{text}[lib]\n"), "4.0.0").unwrap(), format!("{text}{ENTRY}[lib]\n"));
        assert!(matches!(patched(text, "5.0.0"), Err(Error::PatchTaken(key)) if key == "kube"));
    }

    #[test]
    fn the_stand_ins_do_not_become_a_member() {
        let excludes = |member| {
            let manifest = patched(&format!("[workspace]\nmembers = [\"{member}\"]\n"), "4.0.0").unwrap();
            manifest.contains("exclude = [\"kube-stand-ins\"]")
        };
        assert_eq!(["*", "kube-*", "crates/*", "shop"].map(excludes), [true, true, false, false]);
    }
}
