//! Checks that the links of the guide lead somewhere, both in the repository and in rustdoc.

use std::path::Path;

fn read(path: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn has_heading(page: &str, anchor: &str) -> bool {
    page.lines().filter_map(|line| line.strip_prefix("##")).any(|heading| {
        let mut words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        words == anchor
    })
}

/// The targets that follow each `opening` in a page, up to `closing`.
fn targets<'a>(page: &'a str, opening: &str, closing: char) -> Vec<&'a str> {
    page.split(opening).skip(1).map(|rest| rest.split(closing).next().unwrap()).collect()
}

fn broken_links(page: &str) -> Vec<&str> {
    let for_rustdoc = read("ratelimit-core/guide/links.md");
    let mut inline = targets(page, "](", ')');
    inline.retain(|target| match target.strip_prefix('#') {
        Some(anchor) => !has_heading(page, anchor),
        None => !target.starts_with("http"),
    });
    let mut references = targets(page, "][", ']');
    references.retain(|target| !page.contains(&format!("\n[{target}]: http")));
    references.retain(|target| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let is_defined = page.contains(&format!("\n[{target}]: {target}\n"))
            && for_rustdoc.contains(&format!("[{target}]: "));
        !is_defined || {
            let linked = read(&format!("docs/{file}"));
            !anchor.is_empty() && !has_heading(&linked, anchor)
        }
    });
    [inline, references].concat()
}

#[test]
fn every_link_of_the_guide_works_in_both_places() {
    let guide = read("ratelimit-core/src/guide.rs");
    let names = targets(&guide, "=> \"", '"');
    assert!(names.len() > 10, "the list of pages was not found");
    for name in names {
        let page = read(&format!("ratelimit-core/guide/{name}"));
        assert_eq!(broken_links(&page), [""; 0], "in {name}: see docs/contributing.md");
        assert!(read("tests/src/manual.rs").contains(name), "the examples of {name} do not run");
    }
}

#[test]
fn a_link_that_fails_in_either_place_is_found() {
    let page = "[a](quotas.md), [b](#nowhere), [c][quotas.md#bans]";
    assert_eq!(broken_links(page), ["quotas.md", "#nowhere", "quotas.md#bans"]);
}
