//! Joins the files of a module, and works out what each kernel needs.

use std::collections::{BTreeSet, HashMap};

use crate::ParseError;
use crate::syntax::{Definition, File, Function, Item, Linkage, Operand, Storage};

/// Shared addresses below this belong to the system, as they do from sm_80 on.
pub const RESERVED_SHARED: u32 = 1024;

/// An item's place among the items of all files.
pub type ItemId = usize;

pub struct Linked {
    pub files: Vec<File>,
    /// For each item, its file and its index there.
    places: Vec<(usize, usize)>,
    /// For each file and each of its items, the item that wins at link time.
    meanings: Vec<Vec<ItemId>>,
    uses: Vec<Uses>,
}

/// What one item refers to.
#[derive(Default)]
struct Uses {
    calls: BTreeSet<ItemId>,
    addresses: BTreeSet<ItemId>,
    calls_indirectly: bool,
    reserved_shared: bool,
}

/// What a launch of one kernel needs.
pub struct Needs {
    pub entry: ItemId,
    /// The kernel and all that it can call by name.
    pub functions: BTreeSet<ItemId>,
    /// The address of each shared variable.
    pub shared: HashMap<ItemId, u32>,
    pub lowest_shared: u32,
    pub static_shared: u32,
    pub dynamic_shared_start: u32,
}

impl Linked {
    pub fn new(files: Vec<File>) -> Result<Self, ParseError> {
        let places = files.iter().enumerate();
        let places = places.flat_map(|(f, file)| (0..file.items.len()).map(move |i| (f, i)));
        let places = places.collect();
        let mut linked = Self {
            files,
            places,
            meanings: Vec::new(),
            uses: Vec::new(),
        };
        linked.meanings = linked.resolve()?;
        linked.uses = linked
            .ids()
            .map(|id| linked.find_uses(id))
            .collect::<Result<_, _>>()?;
        Ok(linked)
    }

    pub fn ids(&self) -> std::ops::Range<ItemId> {
        0..self.places.len()
    }

    pub fn item(&self, id: ItemId) -> &Item {
        let (file, index) = self.places[id];
        &self.files[file].items[index]
    }

    pub fn file_of(&self, id: ItemId) -> &File {
        &self.files[self.places[id].0]
    }

    pub fn function(&self, id: ItemId) -> Option<&Function> {
        match &self.item(id).definition {
            Definition::Function(function) => Some(function),
            _ => None,
        }
    }

    /// What the item with this index in `user`'s file stands for.
    pub fn meaning(&self, user: ItemId, index: usize) -> ItemId {
        self.meanings[self.places[user].0][index]
    }

    /// False for an item that another with the same name stands in for.
    pub fn is_kept(&self, id: ItemId) -> bool {
        self.meaning(id, self.places[id].1) == id
    }

    /// What `name` means in `file`.
    pub fn find(&self, file: usize, name: &str) -> Option<ItemId> {
        let index = self
            .files
            .get(file)?
            .items
            .iter()
            .position(|item| item.name == name)?;
        Some(self.meanings[file][index])
    }

    fn error(&self, id: ItemId, message: String) -> ParseError {
        ParseError {
            file: self.places[id].0,
            line: self.item(id).line,
            message,
        }
    }

    fn resolve(&self) -> Result<Vec<Vec<ItemId>>, ParseError> {
        let mut exported: HashMap<&str, ItemId> = HashMap::new();
        for id in self.ids() {
            let item = self.item(id);
            if item.linkage == Linkage::Private || matches!(item.definition, Definition::Absent) {
                continue;
            }
            let winner = exported.entry(&item.name).or_insert(id);
            if *winner != id && item.linkage == Linkage::Visible {
                if self.item(*winner).linkage == Linkage::Visible {
                    let other = self.places[*winner].0;
                    let message = format!("file {other} also defines `{}`", item.name);
                    return Err(self.error(id, message));
                }
                *winner = id;
            }
        }
        let mut meanings = vec![Vec::new(); self.files.len()];
        for id in self.ids() {
            let item = self.item(id);
            let winner = exported
                .get(&*item.name)
                .filter(|_| item.linkage != Linkage::Private);
            meanings[self.places[id].0].push(winner.copied().unwrap_or(id));
        }
        Ok(meanings)
    }

    fn find_uses(&self, id: ItemId) -> Result<Uses, ParseError> {
        let mut uses = Uses::default();
        match &self.item(id).definition {
            _ if !self.is_kept(id) => {}
            Definition::Data(data) => {
                for relocation in &data.relocations {
                    let target = self.meaning(id, relocation.item);
                    if matches!(self.item(target).definition, Definition::Absent) {
                        let message = format!("no file defines `{}`", self.item(target).name);
                        return Err(self.error(id, message));
                    }
                    uses.addresses.insert(target);
                }
            }
            Definition::Function(function) => {
                for instruction in &function.instructions {
                    if instruction.mnemonic(self.file_of(id)) == "call" {
                        match instruction.operands.get(instruction.callee_position()) {
                            Some(&Operand::Item(callee)) => {
                                uses.calls.insert(self.meaning(id, callee));
                            }
                            _ => uses.calls_indirectly = true,
                        }
                        continue;
                    }
                    for operand in &instruction.operands {
                        operand.leaves(&mut |leaf| match leaf {
                            &Operand::Item(item) => {
                                uses.addresses.insert(self.meaning(id, item));
                            }
                            Operand::Name(name) if name.starts_with("%reserved_smem") => {
                                uses.reserved_shared = true;
                            }
                            _ => {}
                        });
                    }
                }
            }
            Definition::Absent | Definition::DynamicShared => {}
        }
        Ok(uses)
    }

    fn called_from(&self, roots: impl IntoIterator<Item = ItemId>) -> BTreeSet<ItemId> {
        let (mut reached, mut queue) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(id) = queue.pop() {
            if reached.insert(id) {
                queue.extend(&self.uses[id].calls);
            }
        }
        reached
    }

    pub fn needs(&self, entry: ItemId) -> Needs {
        let functions = self.called_from([entry]);
        let mut possible = functions.clone();
        if functions.iter().any(|&id| self.uses[id].calls_indirectly) {
            let pointed_to = self.uses.iter().flat_map(|uses| &uses.addresses).copied();
            let callable = |&id: &ItemId| self.function(id).is_some_and(|f| !f.is_kernel);
            possible.extend(self.called_from(pointed_to.filter(callable)));
        }
        let used: BTreeSet<ItemId> = possible
            .iter()
            .flat_map(|&id| &self.uses[id].addresses)
            .copied()
            .collect();
        let (mut shared, mut top) = (HashMap::new(), u64::from(RESERVED_SHARED));
        // No launch accepts this much, and it keeps sums within 32 bits.
        let capped = |address: u64| address.min(1 << 30) as u32;
        for &id in &used {
            if let Definition::Data(data) = &self.item(id).definition
                && data.storage == Storage::Shared
            {
                let start = top.next_multiple_of(data.align);
                shared.insert(id, capped(start));
                top = capped(start + data.size).into();
            }
        }
        let dynamic_shared_start = capped(top.next_multiple_of(128));
        for &id in &used {
            if matches!(self.item(id).definition, Definition::DynamicShared) {
                shared.insert(id, dynamic_shared_start);
            }
        }
        let uses_reserved = possible.iter().any(|&id| self.uses[id].reserved_shared);
        Needs {
            entry,
            functions,
            shared,
            lowest_shared: if uses_reserved { 0 } else { RESERVED_SHARED },
            static_shared: capped(top) - RESERVED_SHARED,
            dynamic_shared_start,
        }
    }
}
