"""The methods that nerfstudio discovers; installed as w2m_ns.method_configs."""
