"""Makes samples: by reverse diffusion, or from a potential by tempering."""
