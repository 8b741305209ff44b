//! Writes and reads a model's weights, and other matrices, as safetensors files.

use std::fs;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::base::{
    Embeddings, Error, Existing, Labels, ModelKind, Result, persist, temporary_file,
};

/// The key of the weights' checksum in the safetensors metadata. Weights that another program wrote have no checksum,
/// and are loaded unverified.
const CHECKSUM: &str = "crc32";

impl Embeddings {
    /// Writes the weights alone to the file `name` in `folder`, atomically, and replaces any such file.
    pub fn save_weights(&self, folder: &Path, name: &str) -> Result<()> {
        self.write(folder, name, Existing::Replace)
    }

    /// Reads what [`save_weights`](Self::save_weights) wrote, as a single model of `kind` on a graph with `labels`.
    pub fn load_weights(path: &Path, kind: ModelKind, labels: &Labels) -> Result<Self> {
        Ok(Self::read(path, kind, labels)?.0)
    }

    /// The CRC-32 of the entity rows and then the relation rows.
    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(bytemuck::cast_slice(self.entities()));
        hasher.update(bytemuck::cast_slice(self.relations()));
        hasher.finalize()
    }

    pub(super) fn write(&self, folder: &Path, name: &str, existing: Existing) -> Result<()> {
        let rows = [
            ("entities", self.entities(), self.dim),
            ("relations", self.relations(), self.kind.relation_dim(self.dim)),
        ];
        let rows = rows.map(|(name, rows, width)| {
            (name, matrix(Dtype::F32, bytemuck::cast_slice(rows), width))
        });
        let (metadata, file) =
            ([(CHECKSUM.into(), self.checksum().to_string())].into(), temporary_file(folder)?);
        safetensors::serialize_to_file(rows, Some(metadata), file.path())
            .map_err(|error| Error::file(&folder.join(name), error))?;
        // safetensors recreates the file with owner-only permissions, so restore the default ones.
        file.as_file()
            .metadata()
            .and_then(|usual| fs::set_permissions(file.path(), usual.permissions()))
            .map_err(Error::io(folder))?;
        persist(file, folder, name, existing)
    }

    /// Also returns whether a checksum has verified the weights.
    pub(super) fn read(path: &Path, kind: ModelKind, labels: &Labels) -> Result<(Self, bool)> {
        let (entities, relations) = (labels.entities.len(), 2 * labels.relations.len());
        let bytes = fs::read(path).map_err(Error::io(path))?;
        let [(entity_rows, dim), (relation_rows, relation_dim)] =
            read_matrices::<f32, 2>(path, &bytes, Dtype::F32, ["entities", "relations"])?;
        let sizes = [entity_rows.len(), relation_rows.len(), relation_dim];
        if dim == 0
            || (kind.scoring().is_complex() && dim % 2 == 1)
            || sizes != [entities * dim, relations * relation_dim, kind.relation_dim(dim)]
        {
            let expected = format_args!(
                "expected {entities} entity rows and {relations} relation rows of {kind}, to fit labels.json"
            );
            return Err(Error::file(path, expected));
        }
        if !entity_rows.iter().chain(&relation_rows).all(|value| value.is_finite()) {
            return Err(Error::file(path, "it holds values that are not finite"));
        }
        let weights = Self {
            kind,
            dim,
            members: 1,
            entities: entity_rows.into(),
            relations: relation_rows.into(),
        };
        let stored = SafeTensors::read_metadata(&bytes)
            .ok()
            .and_then(|(_, header)| header.metadata().as_ref()?.get(CHECKSUM).cloned());
        if stored.as_ref().is_some_and(|stored| *stored != weights.checksum().to_string()) {
            return Err(Error::file(path, "it is damaged: its checksum does not match"));
        }
        Ok((weights, stored.is_some()))
    }
}

/// Views `bytes` as a matrix of 4-byte values with `columns` columns.
pub(super) fn matrix(dtype: Dtype, bytes: &[u8], columns: usize) -> TensorView<'_> {
    TensorView::new(dtype, vec![bytes.len() / 4 / columns, columns], bytes).expect("whole rows")
}

/// The values and the number of columns of each named matrix.
pub(super) fn read_matrices<T: bytemuck::Pod, const N: usize>(
    path: &Path,
    bytes: &[u8],
    dtype: Dtype,
    names: [&str; N],
) -> Result<[(Vec<T>, usize); N]> {
    let file = SafeTensors::deserialize(bytes)
        .map_err(|error| Error::file(path, format_args!("it is damaged: {error}")))?;
    let mut matrices = std::array::from_fn(|_| (Vec::new(), 0));
    for (matrix, name) in matrices.iter_mut().zip(names) {
        let tensor = file
            .tensor(name)
            .ok()
            .filter(|tensor| tensor.dtype() == dtype && tensor.shape().len() == 2);
        let tensor = tensor.ok_or_else(|| {
            Error::file(path, format_args!("it has no {dtype} matrix called {name:?}"))
        })?;
        *matrix = (bytemuck::pod_collect_to_vec(tensor.data()), tensor.shape()[1]);
    }
    Ok(matrices)
}
