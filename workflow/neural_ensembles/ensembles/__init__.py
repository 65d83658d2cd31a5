"""NCL, bagging, boosting, ensemble selection and conformal intervals."""
