//! Generates a graph of family ties, so that there is something to train on without a download.

use foldhash::HashMap;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Names;
use crate::base::{Labels, TripleSample};

const GENERATIONS: usize = 4;

const WOMEN: &str = "Ada Aiko Alma Amara Anya Bea Carmen Clara Dalia Edith Elena Esme Farah Freya Greta Hana Ida Imani \
    Ines Iris Jun Kira Lena Leila Lucia Mara Maya Mei Nadia Nina Nora Olga Priya Rosa Ruth Sana Sofia Tess Vera Zoe";
const MEN: &str = "Abel Ali Anton Arjun Ben Bruno Carlos Dev Diego Eli Emil Felix Finn Hugo Ian Idris Ivan Jonas Kai \
    Kenji Kofi Lars Leo Luca Mateo Milo Nils Noah Omar Oscar Pablo Ravi Sam Sven Tariq Theo Tomas Victor Wei Yusuf";
const SURNAMES: &str = "Abbott Adeyemi Alvarez Baker Banerjee Berg Bianchi Chen Cohen Costa Dahl Diaz Dubois Eriksen \
    Farouk Fischer Garcia Gupta Haddad Hansen Horvat Ito Ivanov Jansen Kaya Khan Kim Kowalski Larsen Levy Lopez Mensah \
    Meyer Moreau Murphy Nakamura Nguyen Novak Okafor Olsen Park Patel Petrov Quinn Reyes Rossi Santos Sato Schmidt \
    Silva Singh Sokolov Tanaka Torres Ueda Vargas Walsh Weber Yilmaz Zhang";

#[derive(Debug)]
struct Person {
    name: String,
    is_woman: bool,
}

#[derive(Debug)]
struct Generator {
    random: Xoshiro256PlusPlus,
    people: Vec<Person>,
    namesakes: HashMap<String, usize>,
    names: Names,
    triples: Vec<TripleSample>,
}

pub(super) fn generate(people: usize, seed: u64) -> (Labels, Vec<TripleSample>) {
    let mut generator = Generator {
        random: Xoshiro256PlusPlus::seed_from_u64(seed),
        people: Vec::new(),
        namesakes: HashMap::default(),
        names: Names::default(),
        triples: Vec::new(),
    };
    while generator.people.len() < people.max(1) {
        let surname = generator.pick(SURNAMES);
        let founder = generator.add_person(None, surname);
        generator.raise_family(founder, surname, &[], &[], GENERATIONS - 1);
    }
    (generator.names.into_labels(), generator.triples)
}

impl Generator {
    /// Marries `person`, and gives the couple `generations` generations of descendants.
    fn raise_family(
        &mut self,
        person: usize,
        surname: &str,
        parents: &[usize],
        siblings: &[usize],
        generations: usize,
    ) {
        let other_surname = self.pick(SURNAMES);
        let spouse = self.add_person(Some(!self.people[person].is_woman), other_surname);
        let couple = [person, spouse];
        self.relate(&couple, ["wife_of", "husband_of"], &couple);

        let children: Vec<_> =
            (0..self.random.random_range(2..=3)).map(|_| self.add_person(None, surname)).collect();
        let aunts_and_uncles: Vec<_> =
            siblings.iter().copied().filter(|&sibling| sibling != person).collect();
        self.relate(&children, ["sister_of", "brother_of"], &children);
        self.relate(&couple, ["mother_of", "father_of"], &children);
        self.relate(&children, ["daughter_of", "son_of"], &couple);
        self.relate(parents, ["grandmother_of", "grandfather_of"], &children);
        self.relate(&children, ["granddaughter_of", "grandson_of"], parents);
        self.relate(&aunts_and_uncles, ["aunt_of", "uncle_of"], &children);
        self.relate(&children, ["niece_of", "nephew_of"], &aunts_and_uncles);

        if generations > 1 {
            for &child in &children {
                self.raise_family(child, surname, &couple, &children, generations - 1);
            }
        }
    }

    /// Adds a triple from each of `heads` to each other person in `tails`. The head's sex selects the relation.
    fn relate(&mut self, heads: &[usize], [woman, man]: [&str; 2], tails: &[usize]) {
        for &head in heads {
            for &tail in tails.iter().filter(|&&tail| tail != head) {
                let relation = if self.people[head].is_woman { woman } else { man };
                self.triples.extend(self.names.triple(
                    [&self.people[head].name, relation, &self.people[tail].name],
                    Default::default(),
                ));
            }
        }
    }

    fn add_person(&mut self, is_woman: Option<bool>, surname: &str) -> usize {
        let is_woman = is_woman.unwrap_or_else(|| self.random.random());
        let given = self.pick(if is_woman { WOMEN } else { MEN });
        let earlier = self.namesakes.entry(format!("{given} {surname}")).or_default();
        let name = match *earlier {
            0 => format!("{given} {surname}"),
            count @ 1..=26 => format!("{given} {}. {surname}", char::from(b'A' - 1 + count as u8)),
            count => format!("{given} {surname} {count}"),
        };
        *earlier += 1;
        self.people.push(Person { name, is_woman });
        self.people.len() - 1
    }

    fn pick(&mut self, words: &'static str) -> &'static str {
        let words: Vec<_> = words.split_whitespace().collect();
        words.choose(&mut self.random).expect("the lists are not empty")
    }
}
