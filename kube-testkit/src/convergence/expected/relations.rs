//! What holds for a value even though it differs from run to run.
//!
//! A connection string or a checksum is as random as the password in it, but it must go with that password. Two signs
//! tell such a value, and each must show in both clean runs: it holds another field's value in a known form, or it
//! changes, or stays, in a step. The second needs no knowledge of how the value is derived.

use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};

use super::{Normalized, NormalizedOutcome};
use crate::convergence::difference::{Difference, Field};

/// Values that differ in fewer places, such as ports and times of day, may agree by chance.
const MIN_DIFFERING_BYTES: usize = 6;

#[derive(Default)]
pub(super) struct Relations {
    derivations: Vec<Derivation>,
    /// The fields that the step leaves as they were.
    kept: Vec<Field>,
    /// Those to which it gives a new value.
    renewed: Vec<Field>,
}

struct Derivation {
    field: Field,
    source: Field,
    form: Form,
}

/// How one value can show in another.
#[derive(Clone, Copy)]
enum Form {
    Plain,
    Base64,
    /// Its first eight hex digits, since programs often shorten it.
    Sha256,
}

impl Relations {
    pub(super) fn learn(varying: &[Field], runs: &[NormalizedOutcome; 2]) -> Self {
        let random: Vec<_> = varying.iter().filter(|field| is_random(field, runs)).collect();
        let mut relations = Self::default();
        for &field in &random {
            match runs.each_ref().map(|run| has_changed(field, run)) {
                [Some(false), Some(false)] => relations.kept.push(field.clone()),
                [Some(true), Some(true)] => relations.renewed.push(field.clone()),
                _ => {}
            }
            for &source in random.iter().filter(|&&source| source != field) {
                for form in [Form::Plain, Form::Base64, Form::Sha256] {
                    let derivation = Derivation { field: field.clone(), source: source.clone(), form };
                    if runs.iter().all(|run| derivation.holds_in(&run.objects) == Some(true)) {
                        relations.derivations.push(derivation);
                    }
                }
            }
        }
        relations
    }

    pub(super) fn look_back(&self) -> bool {
        !self.kept.is_empty() || !self.renewed.is_empty()
    }

    /// A field that is absent breaks no relation: the comparison of the objects reports it.
    pub(super) fn broken_in(&self, run: &NormalizedOutcome) -> Vec<Difference> {
        let mismatched = self.derivations.iter().filter(|it| it.holds_in(&run.objects) == Some(false));
        let replaced = self.kept.iter().filter(|field| has_changed(field, run) == Some(true));
        let stale = self.renewed.iter().filter(|field| has_changed(field, run) == Some(false));
        mismatched
            .map(|it| Difference::Mismatched { field: it.field.clone(), source: it.source.clone() })
            .chain(replaced.cloned().map(Difference::Replaced))
            .chain(stale.cloned().map(Difference::Stale))
            .collect()
    }
}

impl Derivation {
    fn holds_in(&self, objects: &Normalized) -> Option<bool> {
        let source = value_of(&self.source, objects)?;
        let part = match self.form {
            Form::Plain => source,
            Form::Base64 => BASE64_STANDARD.encode(source).into_bytes(),
            Form::Sha256 => Sha256::digest(source)[..4].iter().flat_map(hex_digits).collect(),
        };
        let whole = value_of(&self.field, objects)?;
        Some(!part.is_empty() && whole.windows(part.len()).any(|window| window == part))
    }
}

fn hex_digits(byte: &u8) -> Vec<u8> {
    format!("{byte:02x}").into_bytes()
}

fn is_random(field: &Field, runs: &[NormalizedOutcome; 2]) -> bool {
    let [Some(one), Some(other)] = runs.each_ref().map(|run| value_of(field, &run.objects)) else {
        return false;
    };
    one.iter().zip(&other).filter(|(left, right)| left != right).count() >= MIN_DIFFERING_BYTES
}

fn has_changed(field: &Field, run: &NormalizedOutcome) -> Option<bool> {
    Some(value_of(field, run.before.as_ref()?)? != value_of(field, &run.objects)?)
}

/// A Secret's data is decoded. `None` also if several objects have names that were generated alike.
fn value_of(field: &Field, objects: &Normalized) -> Option<Vec<u8>> {
    let [object] = objects.get(&field.object)?.as_slice() else { return None };
    let text = object.pointer(&field.path)?.as_str()?;
    if field.object.kind == "Secret" && field.path.starts_with("/data/") {
        return BASE64_STANDARD.decode(text).ok();
    }
    Some(text.into())
}
