//! Ranks entities on the GPU, one tile of queries and candidates at a time. Only ranks or the best scores are
//! downloaded, never a whole score matrix.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use ps_core::Result;
use ps_gpu::Gpu;
use ps_gpu::advanced::{Array, Kernel, KernelBuilder, Matrix, Queue, Tiling};

use super::rank::rank;
use super::{Ranking, Shortlist};
use crate::base::{Embeddings, Query};
use crate::model::padded;

/// The most queries, and the most candidates, in a tile. At this size a tile's matrix product takes longer than its
/// upload.
const SIDE: usize = 4096;
const SOFTWARE_SIDE: usize = 512;
/// The size of a scan's first tile. It is small because all of its scores are downloaded, to set the thresholds for the
/// later tiles.
const FIRST_CANDIDATES: usize = 256;
/// Must match `tile.wgsl`.
const THREADS: usize = 64;
/// The number of candidates that one thread compares with an answer.
const SLICE: usize = 128;

/// Must match `Tally` in `rank.wgsl`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    answer_score: f32,
    half_ranks: u32,
    next: u32,
    end: u32,
}

/// Must match `Found` in `shortlist.wgsl`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
struct Found {
    candidate: u32,
    score: f32,
}

/// The filtered rank of each question's answer.
pub(crate) fn ranks(gpu: &Gpu, model: &Embeddings, ranking: &Ranking) -> Result<Vec<f64>> {
    let entities: Vec<u32> = (0..model.entity_count() as u32).collect();
    let mut tile = Tile::new(gpu, model, ranking.questions.len(), entities.len())?;
    let mut ranks = Vec::with_capacity(ranking.questions.len());
    for questions in ranking.questions.chunks(tile.queries) {
        let (mut tallies, mut known) = (Vec::new(), Vec::new());
        for (query, _) in questions {
            let next = known.len() as u32;
            known.extend(&ranking.known[query]);
            tallies.push(Tally { next, end: known.len() as u32, ..Tally::default() });
        }
        let (tally_array, known_array) =
            (tile.queue.array(4 * tile.queries)?, tile.queue.array(known.len())?);
        let kernel = |holds_answers: bool| {
            tile.kernel("rank", include_str!("shaders/rank.wgsl"))
                .constant("SLICE", SLICE)
                .number("holds_answers", holds_answers.into())
                .reads("known", "array<u32>", &known_array)
                .writes("tallies", "array<Tally>", &tally_array)
                .build((tile.queries * tile.candidates.div_ceil(SLICE)).div_ceil(THREADS))
        };
        let (score_answers, count_ranks) = (kernel(true)?, kernel(false)?);
        tile.queue.write(&tally_array, 0, &tallies)?;
        tile.queue.write::<u32>(&known_array, 0, &known)?;

        tile.upload_queries(questions.iter().map(|(query, _)| *query))?;
        // The same kernel scores the answers and the other candidates, so equal embeddings tie exactly.
        let answers: Vec<_> = questions.iter().map(|(_, answer)| *answer).collect();
        tile.score(&answers, &score_answers)?;
        for candidates in entities.chunks(tile.candidates) {
            tile.score(candidates, &count_ranks)?;
        }
        tile.queue.read([(&tally_array, cast_slice_mut(&mut tallies))])?;
        ranks.extend(tallies.iter().map(|tally| rank(tally.answer_score, tally.half_ranks.into())));
    }
    Ok(ranks)
}

/// The GPU equivalent of [`tiles::scan`](crate::eval::tiles::scan). Only the scores above their query's threshold are
/// downloaded.
pub(crate) fn scan<'q, S: Shortlist>(
    gpu: &Gpu,
    model: &Embeddings,
    queries: &'q [Query],
    candidates: &[u32],
    shortlist: impl Fn(&'q [Query]) -> S,
) -> Result<Vec<S>> {
    let mut tile = Tile::new(gpu, model, queries.len(), candidates.len())?;
    let width = tile.queries;
    let [threshold_array, count_array] = [tile.queue.array(width)?, tile.queue.array(width)?];
    let found_array = tile.queue.array(2 * width * tile.candidates)?;
    let kernel = tile
        .kernel("shortlist", include_str!("shaders/shortlist.wgsl"))
        .reads("thresholds", "array<f32>", &threshold_array)
        .writes("counts", "array<u32>", &count_array)
        .writes("found", "array<Found>", &found_array)
        .build(width.div_ceil(THREADS))?;

    let (first, rest) =
        candidates.split_at(candidates.len().min(FIRST_CANDIDATES).min(tile.candidates));
    let scan_block = |queries: &'q [Query]| {
        let (mut list, mut counts, mut found) =
            (shortlist(queries), vec![0_u32; queries.len()], Vec::new());
        tile.upload_queries(queries.iter().copied())?;
        for candidates in [first].into_iter().chain(rest.chunks(tile.candidates)) {
            let thresholds: Vec<f32> =
                (0..queries.len()).map(|query| list.threshold(query).max(f32::MIN)).collect();
            tile.queue.write(&threshold_array, 0, &thresholds)?;
            tile.score(candidates, &kernel)?;
            tile.queue.read([(&count_array, cast_slice_mut(&mut counts))])?;
            let longest = counts.iter().max().map_or(0, |&most| most as usize);
            found.resize(longest * width, Found::default());
            tile.queue.read([(&found_array, cast_slice_mut(&mut found))])?;
            for (query, &count) in counts.iter().enumerate() {
                for own in found.iter().skip(query).step_by(width).take(count as usize) {
                    list.offer(query, candidates[own.candidate as usize], own.score);
                }
            }
        }
        Ok(list)
    };
    queries.chunks(width).map(scan_block).collect()
}

/// The arrays and the matrix product that score a block of queries against a block of candidates.
struct Tile<'a> {
    queue: Queue,
    model: &'a Embeddings,
    /// The capacity in queries, including padding. The capacity in candidates is at least as large, so that one tile
    /// can hold every query's answer.
    queries: usize,
    candidates: usize,
    query_rows: Array,
    candidate_rows: Array,
    /// The id of the first candidate, and the number of candidates.
    header: Array,
    sums: Array,
    product: Kernel,
}

impl<'a> Tile<'a> {
    fn new(gpu: &Gpu, model: &'a Embeddings, queries: usize, candidates: usize) -> Result<Self> {
        let (queue, stride, max_words) =
            (Queue::new(gpu)?, padded(model.dim), Queue::largest_array(gpu));
        let side = if gpu.is_software() { SOFTWARE_SIDE } else { SIDE };
        let side = (side.min((max_words / 2).isqrt()).min(max_words / stride) / 4 * 4).max(4);
        let evenly = |count: usize| padded(count.div_ceil(count.div_ceil(side).max(1)).max(1));
        let (queries, candidates) = (evenly(queries), evenly(candidates).max(evenly(queries)));

        let (query_rows, candidate_rows) =
            (queue.array(queries * stride)?, queue.array(candidates * stride)?);
        let (header, sums) = (queue.array(2)?, queue.array(candidates * queries)?);
        let product = model.kind.scoring().metric().sums(
            Matrix::new(&candidate_rows, 0, [candidates, stride]),
            Matrix::new(&query_rows, 0, [queries, stride]),
        );
        let product =
            product.kernel(&queue, Tiling::whole([candidates, queries, stride]), &sums, 0)?;
        Ok(Self {
            queue,
            model,
            queries,
            candidates,
            query_rows,
            candidate_rows,
            header,
            sums,
            product,
        })
    }

    /// Starts building a kernel that reads the tile's scores.
    fn kernel<'k>(&'k self, name: &'k str, source: &str) -> KernelBuilder<'k> {
        (self.model.kind.scoring().metric().define(self.queue.kernel(name)))
            .source(include_str!("shaders/tile.wgsl"))
            .source(source)
            .number("queries", self.queries)
            .reads("tile", "array<u32>", &self.header)
            .reads("sums", "array<f32>", &self.sums)
    }

    /// Uploads the query vectors.
    fn upload_queries(&mut self, queries: impl ExactSizeIterator<Item = Query>) -> Result<()> {
        let rows = self.model.query_rows(queries);
        self.queue.write(&self.query_rows, 0, &with_padding(rows.chunks(self.model.dim)))
    }

    /// Scores `candidates` against the uploaded queries, and then runs `reader` on the scores.
    fn score(&mut self, candidates: &[u32], reader: &Kernel) -> Result<()> {
        let rows = with_padding(candidates.iter().map(|&entity| self.model.entity(entity)));
        self.queue.write(&self.candidate_rows, 0, &rows)?;
        let header = [candidates.first().copied().unwrap_or(0), candidates.len() as u32];
        self.queue.write(&self.header, 0, &header)?;
        self.queue.run(&self.product, 0);
        self.queue.run(reader, 0);
        self.queue.submit()
    }
}

fn with_padding<'a>(rows: impl ExactSizeIterator<Item = &'a [f32]>) -> Vec<f32> {
    let mut rows = rows.peekable();
    let mut values =
        Vec::with_capacity(rows.len() * rows.peek().map_or(0, |row| padded(row.len())));
    for row in rows {
        values.extend_from_slice(row);
        values.resize(padded(values.len()), 0.0);
    }
    values
}
