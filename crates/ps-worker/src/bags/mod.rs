//! Pools bags of embedding rows for all the features of a recommender, on the client.
//!
//! A *feature* gives each sample a *bag* of ids in one row table. An [`EmbeddingBagCollection`] pulls the distinct rows
//! of all features in one request, and sums or averages each bag. The backward pass sums the output's gradient into
//! the distinct rows. Results do not depend on the number of threads, or on the server's shards.
//!
//! ```
//! use ps_coordinator::ParameterServer;
//! use ps_worker::bags::{Bags, EmbeddingBagCollection, Feature, Pooling};
//! use ps_worker::{Client, Push, RowInit, Sgd, TableSpec};
//!
//! let client = Client::join(ParameterServer::builder().start()?, "a")?;
//! client.create(TableSpec::rows("items", 2, RowInit::Zeros, Sgd::new(1.0)))?;
//! let collection = EmbeddingBagCollection::new([
//!     Feature::new("clicked", 2).table("items"),
//!     Feature::new("history", 2).table("items").pooling(Pooling::Mean),
//! ])?;
//!
//! // Two samples. The second has an empty history.
//! let ids: [&[u64]; 2] = [&[7, 8], &[7, 9]];
//! let bags = vec![Bags::of_size(2, 1)?, Bags::from_lengths([2, 0])?];
//! let pooled = collection.forward(&client, &ids, bags)?;
//! assert_eq!((pooled.values.shape(), pooled.diverged()), (&[2, 4][..], None));
//!
//! let updates = pooled.backward(&client, &[1.0; 8])?;
//! client.start_push(Push::new(client.step(), updates)).wait()?;
//! assert_eq!(client.pull_rows("items", [7])?.values.as_slice::<f32>()?, [-1.5, -1.5]);
//! # Ok::<(), ps_worker::Error>(())
//! ```
//!
//! To prefetch rows or reuse buffers, take the same steps one at a time: find the [`DistinctIds`], pull their
//! [reads](DistinctIds::reads), and run a [`BagBatch`].

mod batch;
mod collection;
mod distinct;
mod kernels;
mod layout;
mod pooled;

pub use self::batch::BagBatch;
pub use self::collection::{EmbeddingBagCollection, Feature, Pooling};
pub use self::distinct::DistinctIds;
pub use self::layout::Bags;
pub use self::pooled::Pooled;
