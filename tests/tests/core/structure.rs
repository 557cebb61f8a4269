//! The shape of the core's source, as `docs/architecture.md` describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::Visit;
use syn::{Item, UseTree, Visibility};

/// A module may import from its own row and the rows below it.
const LAYERS: &[&[&str]] = &[
    &["admin", "edge", "private"],
    &["limiter"],
    &["permit"],
    &["fleet"],
    &["overrides", "telemetry", "error", "status", "decision_log"],
    &["store"],
    &["algorithm"],
    &["policy", "context"],
    &[
        "address",
        "background",
        "calendar",
        "no_calendar",
        "random",
        "clock",
        "config_error",
        "env",
        "health",
        "housekeeping",
        "log",
        "metrics",
        "network",
        "sampler",
        "time",
    ],
];

/// The segments of a path, from the crate's root.
type Segments = Vec<String>;

/// The paths that one file names.
#[derive(Default)]
struct File {
    module: Segments,
    /// The depth of the inline modules around the item that is being read.
    depth: usize,
    imports: Vec<Segments>,
    /// What it passes on with `pub use`, by name. That is no use of its own.
    exports: BTreeMap<String, Segments>,
}

impl File {
    fn absolute(&self, path: &[String]) -> Option<Segments> {
        let ups = path.iter().take_while(|segment| *segment == "super").count();
        match path.first()?.as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([&self.module, &path[1..]].concat()),
            "super" => {
                let parent = self.module.len() - ups.saturating_sub(self.depth);
                Some([&self.module[..parent], &path[ups..]].concat())
            }
            _ => None,
        }
    }
}

impl Visit<'_> for File {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if module.ident == "tests" => {}
            Item::Mod(module) => {
                self.depth += 1;
                syn::visit::visit_item_mod(self, module);
                self.depth -= 1;
            }
            Item::Use(import) => {
                for path in flatten(&import.tree) {
                    let Some(absolute) = self.absolute(&path) else { continue };
                    if matches!(import.vis, Visibility::Inherited) {
                        self.imports.push(absolute);
                    } else {
                        self.exports.insert(path.last().unwrap().clone(), absolute);
                    }
                }
            }
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Vec<_> = path.segments.iter().map(|part| part.ident.to_string()).collect();
        self.imports.extend(self.absolute(&segments));
        syn::visit::visit_path(self, path);
    }
}

fn flatten(tree: &UseTree) -> Vec<Segments> {
    match tree {
        UseTree::Path(path) => {
            let rests = flatten(&path.tree).into_iter();
            rests.map(|rest| [vec![path.ident.to_string()], rest].concat()).collect()
        }
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        UseTree::Glob(_) => vec![vec!["*".into()]],
        UseTree::Group(group) => group.items.iter().flat_map(flatten).collect(),
    }
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read_files(directory: &Path, module: &[String], files: &mut BTreeMap<Segments, File>) {
    for entry in directory.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_index = name == "mod" || name == "lib";
        let module: Segments = module.iter().cloned().chain((!is_index).then_some(name)).collect();
        if path.is_dir() && !path.ends_with("bin") {
            read_files(&path, &module, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let mut file = File { module: module.clone(), ..File::default() };
            file.visit_file(&syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap());
            files.insert(module, file);
        }
    }
}

/// Returns the file that defines what `path` names.
fn definer(files: &BTreeMap<Segments, File>, path: &[String]) -> Segments {
    let length = (0..=path.len()).rfind(|length| files.contains_key(&path[..*length])).unwrap();
    match path.get(length).and_then(|name| files[&path[..length]].exports.get(name)) {
        Some(source) if source != path => definer(files, source),
        _ => path[..length].to_vec(),
    }
}

/// Returns the files that each file imports from.
fn imports() -> BTreeMap<Segments, BTreeSet<Segments>> {
    let mut files = BTreeMap::new();
    read_files(&root().join("ratelimit-core/src"), &[], &mut files);
    assert!(files.len() > 50, "the source was not found");
    let imports_of = |file: &File| {
        let sources = file.imports.iter().map(|path| definer(&files, path));
        sources.filter(|source| *source != file.module && !source.is_empty()).collect()
    };
    files.values().map(|file| (file.module.clone(), imports_of(file))).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    loop {
        let imported: BTreeSet<_> = left.values().flatten().cloned().collect();
        let (before, known) = (left.len(), left.keys().cloned().collect::<BTreeSet<_>>());
        left.retain(|file, sources| {
            sources.retain(|source| known.contains(source));
            imported.contains(file) && !sources.is_empty()
        });
        if left.len() == before {
            break;
        }
    }
    assert!(left.is_empty(), "these files are in a circle: {left:?}");
}

#[test]
fn imports_point_down_and_the_redis_client_knows_nothing_of_limits() {
    let layer = |file: &Segments| {
        let found = LAYERS.iter().position(|layer| layer.contains(&&*file[0]));
        found.unwrap_or_else(|| panic!("add `{}` to a layer", file[0]))
    };
    for (file, sources) in imports().iter().filter(|(file, _)| !file.is_empty()) {
        for source in sources {
            assert!(layer(file) <= layer(source), "{file:?} imports from {source:?}, above it");
            let (from, to) = (file.join("/"), source.join("/"));
            let is_plumbing = to.starts_with("store/redis/client")
                || ["store/error", "store/event"].contains(&&*to)
                || layer(source) == LAYERS.len() - 1;
            assert!(is_plumbing || !from.starts_with("store/redis/client"), "{from} imports {to}");
        }
    }
}

/// The compiler sees to the rest of a new algorithm.
#[test]
fn every_algorithm_has_a_constructor_a_model_and_its_place_in_the_manual() {
    let read = |path| std::fs::read_to_string(root().join(path)).unwrap();
    let grammar = read("ratelimit-macros/src/grammar.rs");
    let rows = grammar.lines().skip_while(|line| *line != "kinds! {").skip(1);
    let names = rows.map_while(|row| row.split('"').nth(1)).collect::<Vec<_>>();
    assert!(names.contains(&"sliding"), "the table of kinds was not found");
    for name in names {
        for (path, wanted) in [
            ("ratelimit-core/src/policy/limit.rs", format!("pub fn {name}(")),
            ("tests/tests/stores/model/naive.rs", format!("Limit::{name}(")),
            ("README.md", format!("`{name}")),
            ("docs/attribute.md", format!("`{name}(")),
            ("docs/stored-format.md", format!("` {name}")),
        ] {
            assert!(read(path).contains(&wanted), "{path} needs {wanted}");
        }
    }
}

#[test]
fn every_warning_and_error_goes_through_the_log_module() {
    let mut paths = vec![root().join("ratelimit-core/src")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        let is_direct = text.contains("tracing::warn") || text.contains("tracing::error");
        assert!(!is_direct, "{}: use `log::warning!` or `log::error!`", path.display());
    }
}
