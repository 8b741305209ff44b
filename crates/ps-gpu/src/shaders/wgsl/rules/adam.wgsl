fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    s[0] += p.gain1 * (g - s[0]);
    s[1] = p.keep2 * s[1] + (p.gain2 * g) * g;
    // Without AMSGrad the third plane starts at 0 each time, and is not stored.
    s[2] = max(s[2], s[1]);
    return p.shrink * w - p.rate * (s[0] / (p.unbias2 * sqrt(s[2]) + p.epsilon));
}
