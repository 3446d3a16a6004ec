//! The tutorial's code is that of `site-operator`, which the tests compile and run.
//!
//! Each Rust block begins with a comment that names its file. The first block of a file creates it, and later ones are
//! inserted into it.

use std::{collections::BTreeMap, fs, path::Path};

#[test]
fn the_tutorial_builds_up_exactly_the_site_operator() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    let paths = fs::read_dir(root.join("src/bin/site-operator")).unwrap().map(|entry| entry.unwrap().path());
    let mut files: BTreeMap<String, String> =
        paths.map(|path| (format!("src/{}", path.file_name().unwrap().display()), read(&path))).collect();

    let tutorial = read(&root.join("../docs/tutorial.md"));
    let blocks = tutorial.split("```rust\n// ").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    // Undoing the insertions, the last one first, must leave each file as its first block has it.
    for block in Vec::from_iter(blocks).into_iter().rev() {
        let (heading, code) = block.split_once('\n').unwrap();
        match heading.split_once(", ") {
            Some((name, _place)) => {
                let file = files.get_mut(name).unwrap();
                assert_eq!(file.matches(code).count(), 1, "{heading}:\n{code}");
                *file = file.replace(code, "");
            }
            None => assert_eq!(files.remove(heading).as_deref(), Some(code), "{heading}"),
        }
    }
    assert_eq!(Vec::from_iter(files.keys()), [""; 0], "these files are not in the tutorial");
}
