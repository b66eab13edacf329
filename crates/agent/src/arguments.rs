//! Declares a tool's arguments once, for its schema, the check of a call and the typed value.
//!
//! This is a macro and not `schemars`, because the declaration is then a constant: listing the
//! tools builds no general schema that would have to be flattened again.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sovr_core::{Asset, Error, Result};

pub const CHAIN: Format = Format::Choice(|| Asset::all().iter().map(|it| it.0.name).collect());
pub const NETWORK: &str = "If the chain has several.";
pub const APPROVAL_ID: &str = "From an earlier refusal of this same request.";
pub const SEND_ONCE: &str = "Repeat it to retry without sending twice.";

/// Declares structs whose fields are a tool's arguments, each as
/// `field("nameIfItDiffers"): Type as TextFormat = "What the model is told."`.
///
/// The name in brackets and the `as` part are optional. An argument is required unless its type
/// is an `Option`.
#[macro_export]
macro_rules! arguments {
    ($($(#[$attribute:meta])* $visibility:vis struct $name:ident {
        $($field:ident $(($renamed:literal))?: $type:ty $(as $format:path)? = $description:expr,)+
    })+) => {$(
        $(#[$attribute])*
        $visibility struct $name {
            $($visibility $field: $type,)+
        }

        impl $crate::arguments::Arguments for $name {
            const PARAMS: &[$crate::arguments::Param] = &[$(
                $crate::arguments::Param::new::<$type>(
                    [$($renamed,)? stringify!($field)][0],
                    $description,
                )$(.with_format($format))?
            ),+];

            fn read(mut checked: $crate::arguments::Object) -> sovr_core::Result<Self> {
                Ok(Self {$(
                    $field: $crate::arguments::take(
                        &mut checked,
                        [$($renamed,)? stringify!($field)][0],
                    )?,
                )+})
            }
        }
    )+};
}

pub type Object = Map<String, Value>;

/// All the arguments of one tool. Implement it with [`arguments!`].
pub trait Arguments: Sized {
    const PARAMS: &[Param];

    /// `checked` must already match [`Self::PARAMS`].
    fn read(checked: Object) -> Result<Self>;
}

pub struct Param {
    pub name: &'static str,
    pub format: Format,
    pub required: bool,
    pub description: &'static str,
}

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    /// Text, with its choices shown to the model. Whoever parses it refuses any other.
    Choice(fn() -> Vec<&'static str>),
    /// Whole units as decimal text.
    Amount,
    /// Text. An object or a list is taken as its JSON.
    Body,
    Flag,
    Count,
    /// A list of texts.
    List,
    /// A list of numbers. The text and sparse forms pass too, for the collection to read.
    Vector,
    Object,
    /// A list of objects.
    Objects,
}

/// A type that an argument can have.
pub trait Argument: DeserializeOwned {
    const FORMAT: Format;
    const REQUIRED: bool = true;
}

macro_rules! argument_types {
    ($($type:ty => $format:ident),+) => {
        $(impl Argument for $type {
            const FORMAT: Format = Format::$format;
        })+
    };
}

argument_types! {
    String => Text, bool => Flag, usize => Count, u64 => Count, Vec<String> => List,
    Value => Vector, Object => Object, Vec<Object> => Objects
}

impl<T: Argument> Argument for Option<T> {
    const FORMAT: Format = T::FORMAT;
    const REQUIRED: bool = false;
}

impl Arguments for () {
    const PARAMS: &[Param] = &[];

    fn read(_: Object) -> Result<Self> {
        Ok(())
    }
}

impl Param {
    pub const fn new<T: Argument>(name: &'static str, description: &'static str) -> Self {
        Self { name, format: T::FORMAT, required: T::REQUIRED, description }
    }

    /// Runs at compile time, so a format that the field cannot hold fails the build.
    pub const fn with_format(self, format: Format) -> Self {
        assert!(matches!(
            (self.format, format),
            (Format::Text, Format::Amount | Format::Body | Format::Choice(_))
        ));
        Self { format, ..self }
    }
}

/// Moves one argument out, for [`arguments!`].
pub fn take<T: Argument>(checked: &mut Object, name: &str) -> Result<T> {
    serde_json::from_value(checked.remove(name).unwrap_or_default())
        .map_err(|_| Error::internal(format!("{name} is not of its declared format")))
}
