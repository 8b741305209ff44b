//! A refused file's advice works when it is copied as printed.

use std::fs;

use crate::Desk;

#[test]
fn every_flag_that_a_refusal_offers_reads_the_file() {
    let cases: [(&[u8], usize); 18] = [
        (b"head,relation,tail,was withdrawn\na,r,b,\nb,r,c,it's so\nc,r,a,no\n", 2),
        (b"head,relation,tail,sign\na,r,b,1\nb,r,c,-1\n", 3),
        (b"head,relation,tail,split\na,r,b,0\nb,r,c,1\n", 1),
        (b"head,relation,tail\n1,r,2.0\n2,r,1.0\n", 2),
        (b"drug_id,relation,gene_id\n1,r,1\n", 2),
        (b"source,target,kind of link\na,b,r\nb,c,r\n", 2),
        (b"head,head,relation,tail\na,b,c,d\n", 2),
        (b"drug name,effect,\"gene, human\",year\na,r,b,2001\nb,r,c,2002\n", 2),
        (b"x a r b\ny b r c\n", 2),
        (b"a b 0.5\nb c 0.25\n", 2),
        (b"2\n0 1 0\n1 2 0\n", 1),
        (b"a,b;r;c,d\n", 2),
        (b"a~r~b\nb~r~c\n", 1),
        (b"caf\xe9,r,b\n", 2),
        (b"New York,United States\nSan Jose,Costa Rica\n", 2),
        (b"alice knows bob\ncarol age 13\ndan age 14\n", 3),
        (b"\0a\0,\0r\0,\0b\0\n", 1),
        (b"a\0,\0r\0,\0b\0\n\0", 1),
    ];
    let desk = Desk::new();
    for (bytes, count) in cases {
        fs::write(desk.0.path().join("edges"), bytes).unwrap();
        let (_, refusal) = desk.run("inspect edges", 1);
        let offers = refusal
            .lines()
            .filter_map(|line| line.split_once("say --"))
            .flat_map(|(_, flags)| flags.split(" or --"));
        let offers: Vec<_> =
            offers.map(|flag| shlex::split(&format!("--{flag}")).unwrap()).collect();
        assert_eq!(offers.len(), count, "{refusal}");
        for flag in offers {
            let output = desk.command("inspect edges").args(&flag).output().unwrap();
            assert!(
                output.status.success(),
                "{flag:?}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
}
