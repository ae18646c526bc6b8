//! The manual's links lead somewhere, and none of its Rust escapes the compiler.

use std::{
    fs,
    path::{Path, PathBuf},
};

use dlock_tests::manual::{COMPILED, blocks};

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Each page's path within the checkout, and its text.
fn pages() -> Vec<(PathBuf, String)> {
    let (mut pages, mut paths) =
        (Vec::new(), ["README.md", "CHANGELOG.md", "docs"].map(PathBuf::from).to_vec());
    while let Some(path) = paths.pop() {
        if let Ok(entries) = fs::read_dir(checkout().join(&path)) {
            paths.extend(entries.map(|entry| path.join(entry.unwrap().file_name())));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push((path.clone(), fs::read_to_string(checkout().join(path)).unwrap()));
        }
    }
    assert!(pages.len() > COMPILED.len(), "the pages were not found");
    pages
}

/// The text outside fenced blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2)
}

fn links(page: &str) -> impl Iterator<Item = &str> {
    prose(page).flat_map(|text| text.split("](").skip(1)).filter_map(|rest| Some(rest.split_once(')')?.0))
}

/// The anchors that a git host makes of the headings.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    let headings = prose(page).flat_map(str::lines).filter(|line| line.starts_with('#'));
    headings.map(|heading| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
    })
}

#[test]
fn every_rust_block_is_compiled_as_it_is_shown() {
    let mut faults = Vec::new();
    for (path, page) in pages() {
        for block in blocks(&page).filter(|block| block.is_rust()) {
            let fault = if !COMPILED.contains(&path.to_str().unwrap()) {
                "the page is not listed in tests/src/manual.rs"
            } else if !["rust", "rust,no_run", "rust,test_harness"].contains(&block.kind) {
                "a block is not marked `rust`, `rust,no_run` or `rust,test_harness`"
            } else if block.text.lines().any(|line| line.split_whitespace().next() == Some("#")) {
                "a block hides a line, which a git host would show"
            } else if block.kind != "rust,test_harness"
                && ["test]", "::test("].iter().any(|mark| block.text.contains(mark))
            {
                "a block's tests are compiled only with `test_harness`"
            } else {
                continue;
            };
            faults.push(format!("{}: {fault}", path.display()));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_link_resolves_and_every_page_is_linked() {
    let (pages, mut faults, mut linked) = (pages(), Vec::new(), Vec::new());
    for (path, page) in &pages {
        let source = checkout().join(path);
        for link in links(page).filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { source.clone() } else { source.with_file_name(file) };
            let has_anchor = || anchors(&fs::read_to_string(&target).unwrap()).any(|found| found == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                faults.push(format!("{}: {link} leads nowhere", path.display()));
            } else if !file.is_empty() {
                linked.push(target.canonicalize().unwrap());
            }
        }
    }
    for (path, _) in pages.iter().filter(|(path, _)| path.starts_with("docs")) {
        if !linked.contains(&checkout().join(path).canonicalize().unwrap()) {
            faults.push(format!("no page links to {}", path.display()));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
