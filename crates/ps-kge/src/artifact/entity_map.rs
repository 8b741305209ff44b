//! Plots the entities by the first two principal components of their embeddings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::svg::{COLOURS, Plot, Series};
use crate::base::Embeddings;
use crate::graph::Graph;
use crate::model::{add_scaled, dot};

const MAX_ENTITIES: usize = 2000;
const POWER_STEPS: usize = 50;

pub(super) fn plot(graph: &Graph, model: &Embeddings) -> Plot {
    let (labels, degrees) = (graph.labels(), graph.degrees());
    let mut entities: Vec<u32> = (0..degrees.len() as u32).collect();
    entities.sort_by_key(|&entity| Reverse(degrees[entity as usize]));
    entities.truncate(MAX_ENTITIES);

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (&entity, [x, y]) in entities.iter().zip(components(model, &entities)) {
        let point = (x.into(), y.into(), Some(labels.describe(entity)));
        groups.entry(labels.entity_type(entity).unwrap_or("no type")).or_default().push(point);
    }
    let mut series: Vec<_> =
        groups.into_iter().map(|(name, points)| Series { name: name.into(), points }).collect();
    series.sort_by_key(|series| Reverse(series.points.len()));
    if series.len() > COLOURS.len() {
        let points = series.drain(COLOURS.len() - 1..).flat_map(|series| series.points).collect();
        series.push(Series { name: "other types".into(), points });
    }
    Plot::map(
        &format!(
            "The {} entities with the most triples, by two principal components. Point at one for its name.",
            entities.len()
        ),
        series,
    )
}

/// The first two principal components, by power iteration. Rows are normalized first, so that a few with a large norm
/// do not dominate the plot.
fn components(model: &Embeddings, entities: &[u32]) -> Vec<[f32; 2]> {
    let unit = |row: &[f32]| {
        let length = dot(row, row).sqrt().max(f32::MIN_POSITIVE);
        row.iter().map(|value| value / length).collect::<Vec<_>>()
    };
    let (mut rows, mut mean): (Vec<_>, _) =
        (entities.iter().map(|&entity| unit(model.entity(entity))).collect(), vec![0.0; model.dim]);
    for row in &rows {
        add_scaled(&mut mean, (entities.len() as f32).recip(), row);
    }
    for row in &mut rows {
        add_scaled(row, -1.0, &mean);
    }
    let mut places = vec![[0.0; 2]; rows.len()];
    for component in 0..2 {
        let mut direction = rows[0].clone();
        for _ in 0..POWER_STEPS {
            let mut next = vec![0.0; model.dim];
            for row in &rows {
                add_scaled(&mut next, dot(row, &direction), row);
            }
            direction = unit(&next);
        }
        for (row, place) in rows.iter_mut().zip(&mut places) {
            place[component] = dot(row, &direction);
            add_scaled(row, -place[component], &direction);
        }
    }
    places
}
