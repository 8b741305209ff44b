fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    s[0] = select(s[0], -p.epsilon * w - p.threshold * sign(w), (s[1] == Lanes()) & (w != Lanes()));
    let old_root = sqrt(s[1]);
    s[1] += g * g;
    let root = sqrt(s[1]);
    s[0] += p.rate * g - (root - old_root) * w;
    return (clamp(s[0], Lanes(-p.threshold), Lanes(p.threshold)) - s[0]) / (root + p.epsilon);
}
