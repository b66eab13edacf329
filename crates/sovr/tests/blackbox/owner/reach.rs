//! Which types the server can get hold of, read from the workspace's public signatures.
//!
//! Calling a method needs no dependency on its crate, so the manifest alone proves nothing. This
//! starts at every public item of the server's dependencies, and follows re-exports, fields,
//! results, closures' parameters and associated types. A function that takes a powerful type is not
//! followed: if no other gives one out, the server can never call it. Items are told apart by crate
//! and name only, which errs towards finding too much. It does not expand macros.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Fields, FnArg, ImplItem, Item, Signature, TraitItem, Type, UseTree, Visibility};

/// Whoever holds one of these can write to the home, approve, sign or reveal.
const POWERFUL: &[&str] = &[
    "agent::VaultHandle",
    "gate::Commit",
    "gate::Gate",
    "gate::Ledger",
    "gate::SpendingKeys",
    "home::Authority",
    "home::Config",
    "home::Home",
    "home::IdentityDir",
    "home::LazyDatabase",
    "home::Postgres",
    "home::ScopeDir",
    "keys::Keys",
    "keys::MasterKey",
    "keys::OwnerKey",
    "keys::Phrase",
    "messaging::Mailbox",
    "secrets::OwnerVault",
    "secrets::Remote",
    "secrets::Vault",
    "secrets::VaultAdmin",
];
/// By inference, these make a value of a type that the caller cannot name.
const CONSTRUCTORS: &[&str] = &["Default", "Deserialize", "From", "FromStr", "TryFrom"];
const ANYONE: &str = "inference";

#[test]
fn no_chain_of_public_items_leads_from_the_server_to_the_owners_powers() {
    let mut api = Api::of_workspace();
    let missing = Vec::from_iter(POWERFUL.iter().filter(|name| !api.defined.contains(**name)));
    assert!(missing.is_empty(), "renamed or gone: {missing:?}");
    assert_eq!(api.leaks(), Vec::<String>::new());

    // The same search finds each kind of leak, once it is there.
    for (leak, found) in [
        ("impl Session { pub fn dir(&self) -> &sovr_home::IdentityDir {} }", "home::IdentityDir"),
        ("use sovr_gate::Gate; pub struct Form(pub Gate); pub fn form() -> Form {}", "gate::Gate"),
        ("impl Deref for Agents { type Target = sovr_home::Home; }", "home::Home"),
        ("impl Agent { pub fn with(&self, work: impl Fn(&sovr_keys::Keys)) {} }", "keys::Keys"),
        ("impl Broker { pub fn vault(&self) -> VaultHandle {} }", "agent::VaultHandle"),
        ("pub use sovr_home::Home as Folder;", "home::Home"),
        ("pub use sovr_secrets::Remote;", "secrets::Remote"),
    ] {
        let before = api.clone();
        api.read("agent", "leak", leak);
        assert!(api.leaks().iter().any(|chain| chain.starts_with(found)), "{leak}");
        api = before;
    }
}

#[derive(Clone, Default)]
struct Api {
    /// What each crate, module, type or function gives to whoever has it.
    gives: BTreeMap<String, BTreeSet<String>>,
    defined: BTreeSet<String>,
    /// Those of the server.
    dependencies: Vec<String>,
}

/// Turns the paths in a piece of one file into `crate::Name`.
struct Names<'a> {
    own_crate: &'a str,
    imports: &'a BTreeMap<String, String>,
    this: Option<&'a str>,
    found: BTreeSet<String>,
}

impl Api {
    fn of_workspace() -> Self {
        let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let manifest = fs::read_to_string(crates.join("server/Cargo.toml")).unwrap();
        let names = manifest.lines().filter_map(|line| line.strip_prefix("sovr-"));
        let names = names.map(|rest| rest.split(['.', ' ']).next().unwrap().to_owned());
        let mut api = Self { dependencies: names.collect(), ..Self::default() };
        assert!(api.dependencies.contains(&"agent".to_owned()));
        for folder in fs::read_dir(crates).unwrap().map(Result::unwrap) {
            let name = folder.file_name().into_string().unwrap();
            if !["owner", "server", "sovr", "testkit"].contains(&name.as_str()) {
                api.read_folder(&name, &folder.path().join("src"));
            }
        }
        api
    }

    /// Each powerful type that can be reached, followed by the way to it.
    fn leaks(&self) -> Vec<String> {
        let starts = self.dependencies.iter().map(String::as_str).chain([ANYONE]);
        let mut unvisited = VecDeque::from_iter(starts.map(|it| (it.to_owned(), it.to_owned())));
        let (mut seen, mut leaks) = (BTreeSet::new(), Vec::new());
        while let Some((name, way)) = unvisited.pop_front() {
            for next in self.gives.get(&name).into_iter().flatten() {
                // Naming a crate's own type gives its functions, but no value of it, nor its fields.
                let is_held = !next.starts_with(&format!("{name}::"));
                let way = format!("{next} <- {way}");
                if is_held && POWERFUL.contains(&next.as_str()) {
                    leaks.push(way);
                    continue;
                }
                let parts = [next.clone()].into_iter().chain(is_held.then(|| fields_of(next)));
                let parts = parts.filter(|part| seen.insert(part.clone()));
                unvisited.extend(parts.map(|part| (part, way.clone())));
            }
        }
        leaks
    }

    fn read_folder(&mut self, own_crate: &str, folder: &Path) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                self.read_folder(own_crate, &path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let module = path.file_stem().unwrap().to_str().unwrap();
                self.read(own_crate, module, &fs::read_to_string(&path).unwrap());
            }
        }
    }

    fn read(&mut self, own_crate: &str, module: &str, source: &str) {
        let file: syn::File = syn::parse2(without_bodies(source.parse().unwrap())).unwrap();
        self.read_items(own_crate, module, &file.items);
    }

    fn read_items(&mut self, own_crate: &str, module: &str, items: &[Item]) {
        let mut imports = BTreeMap::new();
        for item in items {
            if let Item::Use(import) = item {
                imports.extend(imported(&import.tree, own_crate, true));
            }
        }
        let names = |this| Names { own_crate, imports: &imports, this, found: BTreeSet::new() };
        for item in items {
            let mut given = names(None);
            let name = match item {
                Item::Use(import) if is_public(&import.vis) => {
                    for (name, target) in imported(&import.tree, own_crate, true) {
                        let elsewhere =
                            Some(target).filter(|it| *it != format!("{own_crate}::{name}"));
                        self.export(own_crate, module, &name, elsewhere);
                    }
                    continue;
                }
                Item::Mod(inner) if is_public(&inner.vis) => {
                    let items = inner.content.as_ref().map_or(&[][..], |(_, items)| items);
                    self.read_items(own_crate, &inner.ident.to_string(), items);
                    continue;
                }
                Item::Impl(block) => {
                    let Some(this) = names(None).head(&block.self_ty) else { continue };
                    self.read_impl(block, &this, Names { this: Some(&this), ..given });
                    continue;
                }
                Item::Struct(it) if is_public(&it.vis) => {
                    let public = it.fields.iter().filter(|field| is_public(&field.vis));
                    public.for_each(|field| given.visit_type(&field.ty));
                    let is_open = !matches!(it.fields, Fields::Unit)
                        && it.fields.iter().all(|field| is_public(&field.vis));
                    let derives = it.attrs.iter().filter_map(|it| it.meta.require_list().ok());
                    let derives = String::from_iter(derives.map(|it| it.tokens.to_string()));
                    let name = format!("{own_crate}::{}", it.ident);
                    let is_derived = CONSTRUCTORS.iter().any(|it| derives.contains(it));
                    if POWERFUL.contains(&name.as_str()) && (is_open || is_derived) {
                        self.gives.entry(ANYONE.to_owned()).or_default().insert(name);
                    }
                    &it.ident
                }
                Item::Enum(it) if is_public(&it.vis) => {
                    it.variants.iter().for_each(|variant| given.visit_fields(&variant.fields));
                    &it.ident
                }
                Item::Trait(it) if is_public(&it.vis) => {
                    for member in &it.items {
                        if let TraitItem::Fn(method) = member {
                            given.call(&method.sig);
                        }
                    }
                    &it.ident
                }
                Item::Fn(it) if is_public(&it.vis) => {
                    given.call(&it.sig);
                    &it.sig.ident
                }
                Item::Type(syn::ItemType { vis, ident, ty, .. })
                | Item::Const(syn::ItemConst { vis, ident, ty, .. })
                | Item::Static(syn::ItemStatic { vis, ident, ty, .. })
                    if is_public(vis) =>
                {
                    given.visit_type(ty);
                    ident
                }
                _ => continue,
            };
            if matches!(item, Item::Struct(_) | Item::Enum(_)) {
                let fields = self.gives.entry(fields_of(&format!("{own_crate}::{name}")));
                fields.or_default().append(&mut given.found);
            }
            self.export(own_crate, module, &name.to_string(), given.found);
        }
    }

    fn read_impl(&mut self, block: &syn::ItemImpl, this: &str, mut given: Names) {
        let of_trait = block.trait_.as_ref().and_then(|(_, path, _)| path.segments.last());
        for member in &block.items {
            match member {
                ImplItem::Fn(it) if of_trait.is_some() || is_public(&it.vis) => given.call(&it.sig),
                ImplItem::Type(it) if !POWERFUL.contains(&this) => given.visit_type(&it.ty),
                _ => {}
            }
        }
        let is_constructor =
            of_trait.is_some_and(|it| CONSTRUCTORS.iter().any(|name| it.ident == name));
        let to = if is_constructor && POWERFUL.contains(&this) { ANYONE } else { this };
        self.gives.entry(to.to_owned()).or_default().extend(given.found);
    }

    /// An item is given by its crate, and by its module if that is re-exported.
    fn export(
        &mut self,
        own_crate: &str,
        module: &str,
        name: &str,
        gives: impl IntoIterator<Item = String>,
    ) {
        let name = format!("{own_crate}::{name}");
        self.gives.entry(name.clone()).or_default().extend(gives);
        for holder in [own_crate.to_owned(), format!("{own_crate}::{module}")] {
            self.gives.entry(holder).or_default().insert(name.clone());
        }
        self.defined.insert(name);
    }
}

impl Names<'_> {
    /// Notes what a function gives, unless it takes a powerful type.
    fn call(&mut self, function: &Signature) {
        let taken = function.inputs.iter().filter_map(|input| match input {
            FnArg::Receiver(_) => self.this.map(str::to_owned),
            FnArg::Typed(input) => self.head(&input.ty),
        });
        if Vec::from_iter(taken).iter().any(|name| POWERFUL.contains(&name.as_str())) {
            return;
        }
        self.visit_return_type(&function.output);
        Closures(self).visit_signature(function);
    }

    /// The type itself, behind any reference, and not those that it holds.
    fn head(&self, ty: &Type) -> Option<String> {
        match ty {
            Type::Reference(reference) => self.head(&reference.elem),
            Type::Path(ty) => Some(self.resolve(&ty.path)),
            _ => None,
        }
    }

    fn resolve(&self, path: &syn::Path) -> String {
        let [first, last] = [path.segments.first(), path.segments.last()]
            .map(|segment| segment.unwrap().ident.to_string());
        match (self.imports.get(&first), self.this) {
            (_, Some(this)) if first == "Self" => this.to_owned(),
            (Some(import), _) if first == last => import.clone(),
            (Some(import), _) => format!("{}::{last}", import.split("::").next().unwrap()),
            (None, _) => {
                format!("{}::{last}", first.strip_prefix("sovr_").unwrap_or(self.own_crate))
            }
        }
    }
}

impl Visit<'_> for Names<'_> {
    fn visit_path(&mut self, path: &syn::Path) {
        self.found.insert(self.resolve(path));
        visit::visit_path(self, path);
    }
}

/// Notes what a function passes to the closures that it is given.
struct Closures<'a, 'b>(&'a mut Names<'b>);

impl Visit<'_> for Closures<'_, '_> {
    fn visit_parenthesized_generic_arguments(&mut self, it: &syn::ParenthesizedGenericArguments) {
        it.inputs.iter().for_each(|input| self.0.visit_type(input));
    }

    fn visit_bare_fn_arg(&mut self, input: &syn::BareFnArg) {
        self.0.visit_type(&input.ty);
    }
}

/// Empties each function, which saves time and spares syn the newest syntax.
fn without_bodies(source: TokenStream) -> TokenStream {
    let mut is_in_function = false;
    let convert = |token| match token {
        TokenTree::Group(block) if block.delimiter() == Delimiter::Brace => {
            let is_body = std::mem::take(&mut is_in_function);
            let inside = if is_body { TokenStream::new() } else { without_bodies(block.stream()) };
            Group::new(Delimiter::Brace, inside).into()
        }
        TokenTree::Ident(ref word) if word == "fn" => {
            is_in_function = true;
            token
        }
        TokenTree::Punct(ref mark) if mark.as_char() == ';' => {
            is_in_function = false;
            token
        }
        _ => token,
    };
    source.into_iter().map(convert).collect()
}

/// Each name that a `use` brings in, and the `crate::Name` that it stands for.
fn imported(tree: &UseTree, from: &str, is_start: bool) -> Vec<(String, String)> {
    match tree {
        UseTree::Path(path) if is_start => {
            let start = path.ident.to_string();
            let other = ["std", "tokio", "rusqlite"].contains(&start.as_str()).then_some("foreign");
            imported(&path.tree, start.strip_prefix("sovr_").or(other).unwrap_or(from), false)
        }
        UseTree::Path(path) => imported(&path.tree, from, false),
        UseTree::Group(all) => all.items.iter().flat_map(|it| imported(it, from, false)).collect(),
        UseTree::Name(it) => vec![(it.ident.to_string(), format!("{from}::{}", it.ident))],
        UseTree::Rename(it) => vec![(it.rename.to_string(), format!("{from}::{}", it.ident))],
        // It may stand for anything in that crate.
        UseTree::Glob(_) => vec![("*".to_owned(), from.to_owned())],
    }
}

fn fields_of(name: &str) -> String {
    format!("fields of {name}")
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}
