//! A view of the input that remembers what was read, so that the rest can be named.

use std::cell::RefCell;
use std::collections::HashSet;

use serde_json::Value;

use crate::text::clip;

/// In the order in which they need the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// No working manifest can be made.
    Error,
    /// The manifest does without this.
    Dropped,
    /// The manifest is valid, but probably does not do what was meant.
    Warning,
    /// Carried over, with a difference or a step to take.
    Note,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub level: Level,
    pub field: String,
    pub message: String,
}

/// Which fields of one input have been read, and the notes on them.
#[derive(Default)]
pub struct ReadTracker {
    /// Fields that a rule has looked into.
    opened: RefCell<HashSet<String>>,
    /// Fields that are dealt with, and all that is under them.
    settled: RefCell<HashSet<String>>,
    notes: RefCell<Vec<Note>>,
}

impl ReadTracker {
    pub fn root<'a>(&'a self, at: &str, value: &'a Value) -> Field<'a> {
        Field { at: at.to_owned(), value, tracker: self }
    }

    pub fn into_notes(self) -> Vec<Note> {
        self.notes.into_inner()
    }
}

/// An absent field is a null one.
#[derive(Clone)]
pub struct Field<'a> {
    at: String,
    value: &'a Value,
    tracker: &'a ReadTracker,
}

impl<'a> Field<'a> {
    /// Another object, whose notes go with this one's.
    pub fn beside(&self, at: &str, value: &'a Value) -> Self {
        self.tracker.root(at, value)
    }

    pub fn key(&self, key: &str) -> Self {
        if self.is_set() && !self.value.is_object() {
            self.error("must be a map of fields; check its indentation");
        }
        let at = match key.contains(['.', '/', '[']) {
            true => format!("{}[{key}]", self.at),
            false if self.at.is_empty() => key.to_owned(),
            false => format!("{}.{key}", self.at),
        };
        self.child(at, &self.value[key])
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        if self.is_set() && !self.value.is_object() {
            self.error("must be a map of fields; check its indentation");
        }
        let keys = self.value.as_object().into_iter().flat_map(|fields| fields.keys());
        keys.map(|key| (key.as_str(), self.key(key))).collect()
    }

    pub fn items(&self) -> Vec<Self> {
        if self.is_set() && !self.value.is_array() {
            self.error("must be a list; begin each entry with -");
        }
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, item)| self.child(format!("{}[{index}]", self.at), item)).collect()
    }

    fn child(&self, at: String, value: &'a Value) -> Self {
        self.tracker.opened.borrow_mut().insert(self.at.clone());
        Self { at, value, tracker: self.tracker }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// Without counting as read.
    pub fn peek(&self) -> &'a Value {
        self.value
    }

    /// This field if it is set, else the other.
    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    pub fn required(self) -> Self {
        if !self.is_set() || self.value.as_str().is_some_and(|text| text.trim().is_empty()) {
            self.error("is missing; add it");
        }
        self
    }

    /// Any scalar, as people quote numbers or not as they please. An empty one is absent.
    pub fn text(&self) -> Option<String> {
        self.skip();
        match self.value {
            Value::Null => None,
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Value::Bool(_) | Value::Number(_) => Some(self.value.to_string()),
            Value::Array(_) | Value::Object(_) => {
                self.error("must be a single value; if this is a template, render it first");
                None
            }
        }
    }

    pub fn parsed<T>(&self, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.text()?;
        let value = parse(&text);
        if value.is_none() {
            self.error(format!("`{}` cannot be read; write {wanted}", clip(&text, 60)));
        }
        value
    }

    pub fn whole(&self) -> Option<u32> {
        self.parsed("a whole number of 0 or more", |text| text.parse::<i32>().ok()?.try_into().ok())
    }

    /// In the spellings that Go takes.
    pub fn flag(&self) -> Option<bool> {
        self.parsed("true or false", |text| match text.to_lowercase().as_str() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        })
    }

    /// For what has no bearing on scaling, such as the server's own bookkeeping.
    pub fn skip(&self) {
        self.tracker.settled.borrow_mut().insert(self.at.clone());
    }

    pub fn error(&self, message: impl Into<String>) {
        self.skip();
        self.say(Level::Error, message);
    }

    /// Says nothing of a field that is not set.
    pub fn dropped(&self, message: impl Into<String>) {
        self.skip();
        if self.is_set() {
            self.say(Level::Dropped, message);
        }
    }

    pub fn note(&self, message: impl Into<String>) {
        self.say(Level::Note, message);
    }

    pub fn say(&self, level: Level, message: impl Into<String>) {
        let note = Note { level, field: clip(&self.at, 300), message: message.into() };
        let mut notes = self.tracker.notes.borrow_mut();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn name_the_unread(&self) {
        let is_opened = self.tracker.opened.borrow().contains(&self.at);
        let is_settled = self.tracker.settled.borrow().contains(&self.at);
        match self.value {
            _ if is_settled => {}
            Value::Object(fields) if is_opened || fields.is_empty() => {
                self.entries().iter().for_each(|(_, field)| field.name_the_unread());
            }
            Value::Array(items) if is_opened || items.is_empty() => {
                self.items().iter().for_each(Self::name_the_unread);
            }
            _ => self.dropped("is not a known field here; check its spelling and indentation"),
        }
    }
}
