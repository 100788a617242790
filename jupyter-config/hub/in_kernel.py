# For jupyterhub_config.py. Each student's kernel runs the model, from one read-only copy.
# Fill the folder first:  lmmagic fetch --to /srv/lmmagic-models
c.Spawner.environment.update(
    {
        "LMMAGIC_MODEL": "ibm-granite/granite-4.0-350m",
        "LMMAGIC_SHARED_CACHE": "/srv/lmmagic-models",
    }
)
