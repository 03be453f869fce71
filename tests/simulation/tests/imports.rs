//! Imports point one way in every crate, and the crates that only decide link nothing that does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

type Names = Vec<String>;

/// One source file, without its tests.
#[derive(Default)]
struct Module {
    /// In the order of their declarations.
    children: Names,
    /// What each name that it imports stands for.
    imported: BTreeMap<String, Names>,
    paths: Vec<Names>,
}

impl Module {
    fn import(&mut self, mut path: Names, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                return self.import([path, vec![step.ident.to_string()]].concat(), &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        self.imported.extend(alias.or(path.last().cloned()).map(|alias| (alias, path.clone())));
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        let is_test =
            |it: &syn::Attribute| it.meta.require_list().is_ok_and(|it| it.tokens.to_string() == "test");
        match &item.content {
            _ if item.attrs.iter().any(is_test) => {}
            Some(_) => visit::visit_item_mod(self, item),
            None => self.children.push(item.ident.to_string()),
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(Vec::new(), &item.tree);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

/// Its modules, by their path from its root.
struct Crate(BTreeMap<Names, Module>);

impl Crate {
    fn read(source_of: impl Fn(&[String]) -> String) -> Self {
        let (mut modules, mut unread) = (BTreeMap::new(), vec![Names::new()]);
        while let Some(path) = unread.pop() {
            let mut module = Module::default();
            let file = syn::parse_file(&source_of(&path)).unwrap_or_else(|error| panic!("{path:?}: {error}"));
            module.visit_file(&file);
            unread.extend(
                module.children.iter().map(|child| [&path[..], std::slice::from_ref(child)].concat()),
            );
            modules.insert(path, module);
        }
        Self(modules)
    }

    fn at(root: &Path) -> Self {
        Self::read(|path| {
            let stem = root.with_file_name(path.join("/"));
            let files = if path.is_empty() {
                vec![root.into()]
            } else {
                vec![stem.with_extension("rs"), stem.join("mod.rs")]
            };
            files.iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap()
        })
    }

    /// The module that defines what a path names, through any re-export. `None` is another crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Names> {
        let mut at = from.to_vec();
        for (position, name) in path.iter().enumerate() {
            let module = &self.0[&at];
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if module.children.contains(name) => at.push(name.clone()),
                _ if let Some(target) = module.imported.get(name).filter(|target| target[0] != *name) => {
                    return self.resolve(&at, &[target, &path[position + 1..]].concat());
                }
                _ => return (position > 0).then_some(at),
            }
        }
        Some(at)
    }

    /// Who imports whom. Of two files in different folders it names the folders, so those cannot form a circle either.
    fn imports(&self) -> BTreeSet<(String, String)> {
        let all = self.0.iter().flat_map(|(from, module)| module.paths.iter().map(move |path| (from, path)));
        let edges = all.filter_map(|(from, path)| {
            let to = self.resolve(from, path).filter(|to| to != from)?;
            let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
            let name = |path: &[String]| path[..path.len().min(shared + 1)].join("/");
            // A folder's own file is not the folder.
            let own = |path: &[String]| {
                if path.len() == shared { format!("{}/mod", name(path)) } else { name(path) }
            };
            Some((own(from), own(&to)))
        });
        edges.collect()
    }

    fn circles(&self) -> Vec<BTreeSet<String>> {
        let imports = self.imports();
        let graph = DiGraphMap::<_, ()>::from_edges(imports.iter().map(|(from, to)| (from, to)));
        tarjan_scc(&graph)
            .into_iter()
            .filter(|it| it.len() > 1)
            .map(|it| it.into_iter().cloned().collect())
            .collect()
    }
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn cargo(arguments: &str) -> String {
    let output =
        Command::new(env!("CARGO")).args(arguments.split(' ')).current_dir(workspace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn no_modules_of_any_crate_import_each_other_in_a_circle() {
    let metadata: serde_json::Value =
        serde_json::from_str(&cargo("metadata --no-deps --format-version 1")).unwrap();
    let targets =
        metadata["packages"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
    let roots: Vec<_> =
        targets.filter_map(|it| it["src_path"].as_str()).filter(|it| it.contains("/src/")).collect();
    let circles = roots.iter().flat_map(|root| {
        Crate::at(Path::new(root)).circles().into_iter().map(move |it| format!("{root}: {it:?}\n"))
    });
    assert!(roots.len() > 10, "{roots:?}");
    let circles: String = circles.collect();
    assert!(circles.is_empty(), "{circles}");
}

#[test]
fn a_circle_is_found_through_a_re_export_and_between_folders() {
    let circles = |d: &str| {
        let sources = BTreeMap::from([
            ("", "mod a; mod b;"),
            ("a", "mod c; mod d; pub use c::C; pub use d::D;"),
            ("a/c", "use super::D; pub struct C;"),
            ("a/d", d),
            ("b", "use crate::a::C; pub fn f() {}"),
        ]);
        Crate::read(|path| sources[&*path.join("/")].to_owned())
            .circles()
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
    };
    assert_eq!(circles("pub struct D; #[cfg(test)] mod tests { use crate::b::f; }"), [""; 0]);
    assert_eq!(circles("use super::C;"), ["a/c", "a/d"]);
    assert_eq!(circles("fn g() { crate::b::f() }"), ["a", "b"]);
}

#[test]
fn the_planners_and_the_plugins_modules_import_only_those_declared_before_them() {
    for name in ["planner", "plugin"] {
        let tree = Crate::at(&workspace().join(name).join("src/lib.rs"));
        let position = |module: &String| tree.0[&Names::new()].children.iter().position(|it| it == module);
        for (from, to) in tree.imports() {
            assert!(
                position(&from).zip(position(&to)).is_none_or(|(from, to)| to < from),
                "{name}: {from} imports {to}"
            );
        }
    }
}

#[test]
fn the_crates_that_only_decide_link_no_client_server_or_runtime() {
    const DOES_IO: [&str; 9] =
        ["async-io", "axum", "hyper", "kube-client", "kube-runtime", "mio", "rustix", "socket2", "tokio"];
    let linked = |package: &str| {
        let tree =
            cargo(&format!("tree --locked --offline --edges normal --prefix none --package {package}"));
        Vec::from_iter(
            DOES_IO.into_iter().filter(|name| tree.lines().any(|line| line.split(' ').next() == Some(name))),
        )
    };
    assert!(linked("cliquet-allocator").contains(&"kube-client"));
    for package in ["cliquet-planner", "cliquet-admission", "cliquet-inject"] {
        assert_eq!(linked(package), [""; 0], "{package}");
    }
}
