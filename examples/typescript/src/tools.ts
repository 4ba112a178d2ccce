export interface ToolArguments {
  policy_id: string;
  risk?: string;
}

const POLICIES: Record<string, { cover: string; sumInsured: number; claimed: number }> = {
  "P-1001": { cover: "home", sumInsured: 420_000, claimed: 0 },
  "P-1002": { cover: "motor", sumInsured: 28_000, claimed: 8_500 },
  "P-1003": { cover: "bakery", sumInsured: 650_000, claimed: 48_000 },
};

export const POLICY_IDS = Object.keys(POLICIES);

function policy(id: string) {
  const found = POLICIES[id];
  if (!found) throw new RangeError(`there is no policy ${id}`);
  return found;
}

export const TOOLS = {
  policy_lookup({ policy_id }: ToolArguments) {
    const { cover, sumInsured } = policy(policy_id);
    return { cover, sum_insured: sumInsured };
  },

  risk_score({ policy_id }: ToolArguments) {
    const { claimed, sumInsured } = policy(policy_id);
    return { risk: claimed / sumInsured < 0.25 ? "low" : "high" };
  },

  premium_quote({ policy_id, risk }: ToolArguments) {
    return { premium: Math.round(policy(policy_id).sumInsured * (risk === "low" ? 0.004 : 0.015)) };
  },
};
