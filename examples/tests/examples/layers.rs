//! No top-level modules of a library import each other in a circle, so each crate can be read from the bottom up.
//!
//! A re-export is no import, and nor is what a crate's `error` module names: every module returns that crate's error.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, Visibility};

type Graph = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_top_level_modules_import_each_other_in_a_circle() {
    for library in ["kube-core", "kube-client", "kube-runtime", "k8s-controller", "kube-testkit"] {
        let mut graph = imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(library).join("src"));
        assert!(graph.values().any(|imported| !imported.is_empty()), "no import was found in {library}");
        graph.remove("error");
        // A module that imports none of the others, or that none imports, is in no circle.
        loop {
            let before = graph.clone();
            graph.retain(|module, imported| {
                imported.retain(|other| before.contains_key(other));
                !imported.is_empty() && before.values().any(|others| others.contains(module))
            });
            if graph == before {
                break;
            }
        }
        assert_eq!(graph, Graph::new(), "in {library}");
    }
}

fn imports(source: &Path) -> Graph {
    // A name that the crate's root re-exports belongs to the module that it comes from.
    let mut homes = BTreeMap::new();
    for path in used_paths(&source.join("lib.rs"), true) {
        let home = path.iter().find(|segment| *segment != "self").unwrap();
        homes.insert(path.last().unwrap().clone(), home.clone());
    }
    let mut graph = Graph::new();
    for entry in fs::read_dir(source).unwrap() {
        let entry = entry.unwrap().path();
        let module = entry.file_stem().unwrap().to_str().unwrap();
        let imported = used_paths(&entry, false)
            .into_iter()
            .filter(|path| path[0] == "crate")
            .map(|path| homes.get(&path[1]).unwrap_or(&path[1]).clone())
            .filter(|other| other != module);
        graph.insert(module.to_owned(), imported.collect());
    }
    graph
}

/// The paths that a file, or the files in a folder, import or else re-export. Tests and documentation do not count.
fn used_paths(place: &Path, are_public: bool) -> Vec<Vec<String>> {
    if place.file_stem().is_some_and(|name| name == "tests") {
        return Vec::new();
    }
    if place.is_dir() {
        let entries = fs::read_dir(place).unwrap();
        return entries.flat_map(|entry| used_paths(&entry.unwrap().path(), are_public)).collect();
    }
    if place.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let is_for_docs =
        |attribute: &syn::Attribute| attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "doc");
    let mut paths = Vec::new();
    for item in syn::parse_file(&fs::read_to_string(place).unwrap()).unwrap().items {
        if let Item::Use(item) = item
            && matches!(item.vis, Visibility::Public(_)) == are_public
            && !item.attrs.iter().any(is_for_docs)
        {
            flatten(&item.tree, Vec::new(), &mut paths);
        }
    }
    paths
}

fn flatten(tree: &UseTree, mut path: Vec<String>, paths: &mut Vec<Vec<String>>) {
    match tree {
        UseTree::Path(branch) => {
            path.push(branch.ident.to_string());
            flatten(&branch.tree, path, paths);
        }
        UseTree::Group(group) => group.items.iter().for_each(|item| flatten(item, path.clone(), paths)),
        UseTree::Name(syn::UseName { ident, .. }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            if ident != "self" {
                path.push(ident.to_string());
            }
            paths.push(path);
        }
        UseTree::Glob(_) => paths.push(path),
    }
}
