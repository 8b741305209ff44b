//! A model's weights, and the kind of model that they belong to. `model` computes with them.

use std::sync::Arc;

/// A scoring function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ModelKind {
    /// `Re(Σ head · relation · conj(tail))` (Trouillon et al. 2016).
    #[default]
    ComplEx,
    /// `Σ head · relation · tail` (Yang et al. 2015).
    DistMult,
    /// `-4 ‖head + relation - tail‖₂` (Bordes et al. 2013).
    TransE,
    /// `-‖head + relation - tail‖₁ / 3`.
    TransEL1,
    /// `-4 ‖head · exp(i · relation) - tail‖₂` (Sun et al. 2019, with the Euclidean norm).
    RotatE,
}

/// The entity and relation embeddings of a model. A complex embedding holds its real parts, then its imaginary parts.
/// Clones share their memory.
#[derive(Clone, PartialEq)]
pub struct Embeddings {
    pub(crate) kind: ModelKind,
    pub(crate) dim: usize,
    pub(crate) members: usize,
    pub(crate) entities: Arc<Vec<f32>>,
    pub(crate) relations: Arc<Vec<f32>>,
}

impl Embeddings {
    /// The model's scoring function.
    pub fn kind(&self) -> ModelKind {
        self.kind
    }

    /// The number of floats in an entity's embedding.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The number of models that this one averages. Each has an equal part of every row.
    pub fn members(&self) -> usize {
        self.members
    }

    /// The entity embeddings, as one row for each entity.
    pub fn entities(&self) -> &[f32] {
        &self.entities
    }

    /// The relation embeddings: one row for each of the `R` relations, and then row `R + i` for the reciprocal of
    /// relation `i`.
    pub fn relations(&self) -> &[f32] {
        &self.relations
    }

    pub(crate) fn entity_count(&self) -> usize {
        self.entities.len() / self.dim
    }

    pub(crate) fn entity(&self, entity: u32) -> &[f32] {
        &self.entities[entity as usize * self.dim..][..self.dim]
    }
}

impl std::fmt::Debug for Embeddings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Embeddings")
            .field("kind", &self.kind)
            .field("dim", &self.dim)
            .field("members", &self.members)
            .field("entities", &self.entity_count())
            .finish_non_exhaustive()
    }
}
