use bip39::{Language, Mnemonic};
use sovr_core::{Error, Result};
use zeroize::Zeroizing;

use crate::seed::Seed;

/// The BIP39 words from which every key of an identity comes. It has no `Debug` or `Display`.
pub struct Phrase(Mnemonic);

impl Phrase {
    /// Twelve fresh words.
    pub fn generate() -> Result<Self> {
        let entropy = Zeroizing::new(crate::random::<16>()?);
        Mnemonic::from_entropy(entropy.as_slice()).map(Self).map_err(Error::internal)
    }

    /// Reads words as people write them down: in any case, numbered or not, with any separator.
    /// Errors give a word's position, never the word.
    pub fn parse(text: &str) -> Result<Self> {
        let letters = |c: char| if c.is_alphabetic() { c.to_ascii_lowercase() } else { ' ' };
        let mut words = Zeroizing::new(String::with_capacity(text.len()));
        words.extend(text.chars().map(letters));
        Mnemonic::parse_in_normalized(Language::English, &words).map(Self).map_err(|error| {
            let cause = match error {
                bip39::Error::BadWordCount(n) => {
                    format!("There are {n} words; a recovery phrase has 12, 15, 18, 21 or 24.")
                }
                bip39::Error::UnknownWord(index) => {
                    format!("Word {} is not in the English BIP39 list.", index + 1)
                }
                _ => "The words fail their checksum: one is wrong or out of order.".to_owned(),
            };
            Error::invalid(cause, "Compare them with your backup, and give only the words.")
        })
    }

    /// The words, separated by spaces. Only the keystore and the owner's backup may see them.
    pub fn expose(&self) -> Zeroizing<String> {
        // Room for the longest phrase, so that growing leaves no copy behind.
        let mut text = Zeroizing::new(String::with_capacity(24 * 9));
        for word in self.0.words() {
            if !text.is_empty() {
                text.push(' ');
            }
            text.push_str(word);
        }
        text
    }

    pub(crate) fn seed(&self) -> Seed {
        Seed(Zeroizing::new(self.0.to_seed_normalized("")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_words_as_people_write_them() {
        let words = Phrase::generate().unwrap().expose();
        let numbered: Vec<_> =
            words.split(' ').zip(1..).map(|(w, n)| format!("{n}. {}", w.to_uppercase())).collect();
        assert_eq!(numbered.len(), 12);
        let typed = format!("\u{feff}{}\r\n", numbered.join(",\r\n"));
        assert_eq!(Phrase::parse(&typed).unwrap().expose(), words);
    }

    #[test]
    fn names_a_bad_word_by_position_only() {
        let error = Phrase::parse(&format!("{}aboot", "abandon ".repeat(11))).err().unwrap();
        assert!(error.message.contains("Word 12") && !error.message.contains("aboot"));
    }
}
